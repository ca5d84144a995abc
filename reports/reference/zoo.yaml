# Cost and latency of every zoo model, at one size.
title: The twenty models on a CPU
conditions: {size: 416, device: cpu, threads: 2}
report: {baseline: yolov3, columns: [fps, latency_ms, params, flops, memory]}
models: ["*"]
