"""Ways to combine the phases other than the uniform mean. See docs/fusion.md."""
