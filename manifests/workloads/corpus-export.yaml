apiVersion: batch/v1
kind: Job
metadata:
  name: corpus-export
  namespace: analytics
spec:
  completions: 2
  parallelism: 2
  backoffLimit: 100
  template:
    metadata:
      labels:
        app: corpus-export
    spec:
      restartPolicy: OnFailure
      containers:
        - name: export
          image: registry.example/data/export:1.4.2
          args:
            - --source=/datasets/corpus
            - --streams=32
            - --bwlimit=200
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: datasets, mountPath: /datasets, readOnly: true}
      volumes:
        - {name: datasets, persistentVolumeClaim: {claimName: datasets}}
