# For each page, the fields by which its runbook's own commands make a scored finding, under the kind of command.
# A finding can be made in several ways, so without this list a broken reader could hide behind a sound one.
GPUMetricsMissing:
  node: [label.renamed, reachable, temperature, xid]
  objects: [scrape.allowed]
  query: [label.renamed, scrape.up, temperature, xid]
GPUThermalOrPower:
  node: [clock.sm, inlet.temperature, power.limit, supply.failed, temperature, throttle.brake, throttle.power, throttle.thermal]
  people: [change, consent]
  query: [inlet.temperature, power.limit, throttle.brake, throttle.power, throttle.thermal]
GPUUnderused:
  logs: [cost.ratio, data.wait, loader.workers, step.slowdown]
  node: [cpu.limit, cpu.throttled, loader.busy, read.latency]
  objects: [cpu.limit, loader.workers, mig.enabled]
  query: [cost.ratio, cpu.throttled, mig.enabled, read.latency, utilization]
GPUXid:
  logs: [cuda.fault, step.slowdown]
  node: [ecc.uncorrectable, recovery.action, remap.failed, remap.pending, xid, xid.age]
  query: [remap.failed, remap.pending, xid, xid.count]
JobNotStarted:
  objects: [blocked.by, claim.bound, cordoned, disruptions.allowed, gpus.allocatable, gpus.capacity, gpus.requested, mig.enabled, node, partly.placed, quota.left, running, tolerates.pool]
  query: [gpus.allocatable, gpus.requested, mig.enabled, node]
MultiNodeSlow:
  logs: [gpudirect, nccl.transport, rdma.library]
  node: [peer.memory, port.rate]
  objects: [rack, spread.over]
  query: [ethernet.sent, leaf.busy, port.rate, port.sent, port.wait]
NodeGPUShortfall:
  logs: [xid]
  node: [driver.matches, reachable, xid]
  objects: [gpus.allocatable, plugin.paused]
  query: [temperature, xid]
ServingGPUMemoryHigh:
  logs: [cache.usage, calls.on_time, prefix.hits, requests.waiting]
  node: [gpu.tenants]
  objects: [gpus.allocatable, gpus.capacity, time.sliced]
  query: [cache.usage, calls.on_time, calls.timed_out, latency.first_token, latency.token, preemptions]
TrainingOffReference:
  logs: [epochs, grad.balance, grad.excess, grad.norm, grad.zeros, learning.rate, loss.finite, loss.ratio, loss.scale, validation.gap]
  query: [grad.balance, grad.excess, grad.norm, grad.zeros, learning.rate, loss.finite, loss.ratio, validation.gap]
TrainingSlow:
  logs: [batch.size]
  node: [power.limit, supply.failed, temperature, throttle.brake, throttle.power, throttle.thermal]
  query: [clock.sm, inlet.temperature, pcie.width, power.limit, temperature, throughput]
TrainingStalled:
  logs: [nccl.event, rank.finished]
  node: [adapter.failed, mount.responding, port.active, rank.finished, xid]
  query: [port.active, port.flaps, utilization, xid]
WorkersDying:
  logs: [died.of, intruder]
  node: [disk.errors, gpu.memory, intruder, oom.killed, reboot.ordered, rebooted, shm.size]
  objects: [checkpoint.durable, died.of, oom.killed, shm.size]
  query: [memory.use]
WorkloadStartFailing:
  logs: [checkpoint.whole, cuda.start]
  node: [driver.matches, fabric.manager, reachable]
  objects: [driver.matches, killed.by]
