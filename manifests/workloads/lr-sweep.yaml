apiVersion: batch/v1
kind: Job
metadata:
  name: lr-sweep
  namespace: vision
spec:
  backoffLimit: 100
  template:
    metadata:
      labels:
        app: lr-sweep
    spec:
      restartPolicy: OnFailure
      nodeSelector:
        pool: training
      tolerations:
        - {key: dedicated, operator: Equal, value: training, effect: NoSchedule}
      containers:
        - name: trainer
          image: registry.example/ml/trainer:2.8.1
          args:
            - --model=detr-resnet50
            - --data=/datasets/detection
            - --workers=4
            - --checkpoint-dir=/checkpoints/lr-sweep
            - --checkpoint-minutes=4
          ports:
            - {name: metrics, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 64Gi}
            limits: {cpu: "12", memory: 64Gi, nvidia.com/gpu: 2}
          volumeMounts:
            - {name: datasets, mountPath: /datasets, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: datasets, persistentVolumeClaim: {claimName: datasets}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
