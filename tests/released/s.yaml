# The store and the report beside this suite were written by the first release. Never write them again.
# The training of Unfinished was interrupted in its second epoch.
conditions: {size: 32, device: cpu, threads: 1}
data: {path: data}
train: {epochs: 2, batch: 2, precision: fp32}
latency: {seconds: 0}
report: {pictures: 1}
models:
  - {name: Finished, model: yolov3-tiny, width: 0.01}
  - {name: Unfinished, model: yolov3-tiny, width: 0.01, box_loss: siou}
