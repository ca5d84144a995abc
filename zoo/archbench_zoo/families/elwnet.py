"""The YOLO-ELWNet paper's models (Song et al., 2025), each as its difference from its parent."""

from archbench_zoo.families import yolov3  # noqa: F401  (registers the parent)
from archbench_zoo.registry import variant

variant("elwnet-b", "YOLOv3 with the ELWNet backbone", of="yolov3", backbone="elwnet")
variant("yolo-elwnet", "ELWNet-B with CSP-EB blocks and SIoU", of="elwnet-b", neck="csp-eb", box_loss="siou")
variant("yolov3-mobilenetv3", "YOLOv3 with MobileNetV3-Large", of="yolov3", backbone="mobilenetv3")
variant("yolov3-mobilenext", "YOLOv3 with MobileNeXt-1.0", of="yolov3", backbone="mobilenext")
variant("yolov3-ghostnet", "YOLOv3 with GhostNet-1.0", of="yolov3", backbone="ghostnet")
variant("yolov3-efficientnetv2", "YOLOv3 with EfficientNetV2-B0", of="yolov3", backbone="efficientnetv2")
