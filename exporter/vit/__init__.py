"""The ViT that every family is converted to, and the plan that sets its precision."""
