# The shipped suite at a size and schedule that two cores can train on BCCD.
extends: backbones
title: Lightweight backbones under YOLOv3, on BCCD
conditions: {size: 192, device: cpu, threads: 1}
train: {epochs: 30, batch: 8, validate_every: 3}
report: {pictures: 0}
