"""How far each model is known to be its paper's, and the differences that are understood.

Their reasons are the `published.note` of the rows in the shipped suites.
"""

SUITES = ("backbones", "ablation", "detectors", "helmets", "blocks")

STANDINGS = {
    "identified": "a known design gives the paper's figures",
    "inferred": "the simplest reading of the paper that gives its figures; rounded figures cannot prove it",
    "fitted": "chosen among many layouts to give the paper's figures, so its match confirms nothing",
    "approximation": "no known design gives the paper's figures",
}
NOT_IDENTIFIED = {
    "elwnet-b": "inferred",
    "yolo-elwnet": "inferred",
    "yolov3-mobilenetv3": "inferred",
    "yolov3-mobilenext": "inferred",
    "yolov3-ghostnet": "inferred",
    "yolov3-efficientnetv2": "approximation",
    "yolov3-cgr": "inferred",
    "yolov3-cgr-mldarknet": "inferred",
    "ml-yolov3": "fitted",
}

# By suite, row and figure: what ours is expected to be, where that is not the paper's. Any other value fails.
RECORDED = {
    ("backbones", "EfficientNetV2"): {"params": 31.87, "flops": 21.16},
    ("helmets", "YOLOv5l"): {"flops": 107.9},
    ("blocks", "ML-Darknet"): {
        "1x1 macs_mb": 42.25,
        "1x1 weights_kb": 1.0,
        "total macs_mb": 66.016,
        "total weights_kb": 1.5625,
    },
}
