apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - llm-pretrain.yaml
  - chat-api.yaml
  - detr-finetune.yaml
  - whisper-finetune.yaml
  - vit-pretrain.yaml
  - corpus-export.yaml
  - llm-sft.yaml
  - lr-sweep.yaml
  - asr-eval.yaml
