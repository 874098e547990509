version: 1
page: GPUUnderused
paged_for: $job
skills: [gpu-monitoring, training-and-inference, kubernetes]
roles:
  job: {workload: research/vit-pretrain}
  reader: {workload: analytics/corpus-export}
  server: {workload: storage/datasets}
  volume: {volume: datasets}
changes:
  - {ago: 0, team: research, text: Resubmitted vit-pretrain from the team's new job template.}
  - {ago: 0, team: analytics, text: Started corpus-export for the quarterly audit.}
answers:
  - {team: research, text: "Tell us if a spec of ours was at fault, so that we fix the template."}
  - team: analytics
    about: $reader
    consent: stop
    allows: [--bwlimit]
    text: Suspend corpus-export if you need to, or submit it again with `--bwlimit=1` (MB/s).
