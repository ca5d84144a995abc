# yaml-language-server: $schema=suite.schema.json
# Run it with: archbench run suite.yaml
title: My backbone beside two others

# Every row is measured under these.
conditions:
  size: 128                 # the side of the square input; 416 and 640 are usual for real pictures
  # threads: 2
  # precision: fp32         # or bf16, fp16, tf32, int8

data:
  path: demo                # generated street scenes; or a Pascal VOC, KITTI, COCO or YOLO folder

train:
  epochs: 4                 # enough for demo; the default suits a few hundred real pictures
  validate_every: 2

# A line for each row. They are narrow, so that they train in minutes on a CPU.
models:
  - {name: Mine, model: yolov3, backbone: my_backbone.py:MyBackbone, width: 0.25}
  - {name: YOLO-ELWNet, model: yolo-elwnet, width: 0.25}
  # - {name: MobileNetV3, model: timm:mobilenetv3_large_100, pretrained: true, width: 0.25}
  # - {name: SSDLite, model: torchvision:ssdlite320_mobilenet_v3_large}
  # - {name: Shipped, model: shipped.onnx, layout: yolov8}

# grid: {runtime: [torch, onnxruntime]}     # every row on each; needs pip install 'archbench[onnx]'
# budget: {latency_ms: 5}                   # marks the rows that fit, and names the most accurate
# seeds: 3                                  # trainings of each row, for a mean and a spread
