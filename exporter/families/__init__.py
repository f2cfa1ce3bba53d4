"""Load DINOv2 and DINOv3 checkpoints, and convert their weights for the baked ViT."""
