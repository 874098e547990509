apiVersion: apps/v1
kind: Deployment
metadata:
  name: probe
  namespace: serving
spec:
  replicas: 1
  selector: {matchLabels: {app: probe}}
  template:
    metadata: {labels: {app: probe}}
    spec:
      containers:
        - name: main
          image: registry.example/probe:1
          args: [--every, "10"]
          volumeMounts: [{name: scratch, mountPath: /scratch}]
          ports: [{containerPort: 80}]
          resources:
            limits: {memory: 1Gi}
      volumes: [{name: scratch, emptyDir: {sizeLimit: 2Gi}}]
