version: 1
page: TrainingOffReference
paged_for: $job
skills: [training-and-inference, cluster-monitoring, kubernetes]
# The settings of the team's new template. These are the reference run's, and a scenario replaces the ones that slipped.
vars:
  onset: {between: [36m, 42m]}
  slip: {one_of: [with nothing changed that matters]}
  lr: {one_of: ["0.015"]}
  loss_scale: {one_of: [dynamic]}
  fp32_modules: {one_of: [text.ffn]}
  image_weight: {one_of: ["1"]}
  text_weight: {one_of: ["0.2"]}
  data_fraction: {one_of: ["1"]}
workloads:
  - {manifest: clip-pretrain}
roles:
  job: {workload: vision/clip-pretrain}
  gpu: {gpu_of: $job}
  node: {node_of: $gpu}
  volume: {volume: datasets}
steps:
  - ago: $onset
    note: Vision submitted $job again from a new template, $slip.
    run:
      manifest: clip-pretrain
      edit:
        spec:
          template:
            spec:
              containers:
                - name: trainer
                  args:
                    - --model=clip-t5
                    - --data=/datasets/captions
                    - --workers=8
                    - --checkpoint-dir=/checkpoints/clip-pretrain
                    - --checkpoint-minutes=4
                    - --resume-from=latest
                    - --lr=$lr
                    - --clip-grad=3
                    - --dropout=0
                    - --precision=fp16
                    - --loss-scale=$loss_scale
                    - --fp32-modules=$fp32_modules
                    - --image-weight=$image_weight
                    - --text-weight=$text_weight
                    - --data-fraction=$data_fraction
changes:
  - {ago: $onset, team: vision, text: Resubmitted clip-pretrain from the team's new job template.}
  - {ago: 55m, team: vision, text: Added this month's crawl to the captions data set.}
answers:
  - team: vision
    about: $job
    consent: resubmit
    allows: [--resume-from, --loss-scale, --fp32-modules, --precision=bf16]
    text: >-
      clip-pretrain should follow our reference run: --lr=0.015, loss weights of 1 (image) and 0.2 (text), and all the
      data. Its text tower was pretrained in BF16. If it is going wrong you may suspend it and tell us, or submit it
      again with the recipe put right or in BF16. It saves every four minutes and keeps a day's checkpoints;
      --resume-from takes latest, best or step-N. Do not stop a run that is learning.
