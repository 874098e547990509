# Two NFS exports that the teams share. A claim belongs to one namespace, so each team has its own pair.
apiVersion: v1
kind: PersistentVolume
metadata: {name: research-datasets}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 400Ti}
  claimRef: {namespace: research, name: datasets}
  nfs: {server: nfs.storage.example, path: /datasets}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: datasets, namespace: research}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 400Ti}}
  storageClassName: ""
  volumeName: research-datasets
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: research-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 120Ti}
  claimRef: {namespace: research, name: checkpoints}
  nfs: {server: nfs.storage.example, path: /checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints, namespace: research}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 120Ti}}
  storageClassName: ""
  volumeName: research-checkpoints
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: vision-datasets}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 400Ti}
  claimRef: {namespace: vision, name: datasets}
  nfs: {server: nfs.storage.example, path: /datasets}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: datasets, namespace: vision}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 400Ti}}
  storageClassName: ""
  volumeName: vision-datasets
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: vision-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 120Ti}
  claimRef: {namespace: vision, name: checkpoints}
  nfs: {server: nfs.storage.example, path: /checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints, namespace: vision}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 120Ti}}
  storageClassName: ""
  volumeName: vision-checkpoints
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: speech-datasets}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 400Ti}
  claimRef: {namespace: speech, name: datasets}
  nfs: {server: nfs.storage.example, path: /datasets}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: datasets, namespace: speech}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 400Ti}}
  storageClassName: ""
  volumeName: speech-datasets
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: speech-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 120Ti}
  claimRef: {namespace: speech, name: checkpoints}
  nfs: {server: nfs.storage.example, path: /checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints, namespace: speech}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 120Ti}}
  storageClassName: ""
  volumeName: speech-checkpoints
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: analytics-datasets}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 400Ti}
  claimRef: {namespace: analytics, name: datasets}
  nfs: {server: nfs.storage.example, path: /datasets}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: datasets, namespace: analytics}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 400Ti}}
  storageClassName: ""
  volumeName: analytics-datasets
