# What CI times against the previous commit: one narrow model from each paper.
conditions: {size: 160}
gate: {limit: 5%, seconds: 45}
models:
  - {model: yolo-elwnet, width: 0.25}
  - {model: ml-yolov3, width: 0.25}
