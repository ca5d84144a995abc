# The shipped suite at a size and schedule that two cores can train on BCCD.
extends: ablation
title: From YOLOv3 to YOLO-ELWNet, on BCCD
conditions: {size: 192, device: cpu, threads: 1}
train: {epochs: 30, batch: 8, validate_every: 3}
seeds: 2
report: {pictures: 0}
