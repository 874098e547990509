apiVersion: batch/v1
kind: Job
metadata:
  name: vit-pretrain
  namespace: vision
spec:
  backoffLimit: 100
  template:
    metadata:
      labels:
        app: vit-pretrain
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
            - --model=vit-large
            - --data=/datasets/images
            - --workers=8
            - --checkpoint-dir=/checkpoints/vit-pretrain
            - --checkpoint-minutes=20
          ports:
            - {name: metrics, containerPort: 8000}
          resources:
            requests: {cpu: "6", memory: 512Gi}
            limits: {cpu: "96", memory: 512Gi, nvidia.com/gpu: 8}
          volumeMounts:
            - {name: datasets, mountPath: /datasets, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: datasets, persistentVolumeClaim: {claimName: datasets}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
