"""The families of backbone: each is recognised, loaded, and converted to the one ViT."""
