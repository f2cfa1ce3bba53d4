"""Segment a photo on a Triton server. Usage: triton_client.py HOST:PORT MODEL PHOTO LABELS.png"""

import json
import sys

import numpy as np
import tritonclient.grpc as triton
from PIL import Image, ImageOps

url, model, photo, out = sys.argv[1:]
with triton.InferenceServerClient(url) as client:
    config = client.get_model_config(model).config
    *_, height, width, _ = config.input[0].dims
    batch = 1 if config.max_batch_size else config.input[0].dims[0]  # a fixed batch must be filled

    rgb = ImageOps.exif_transpose(Image.open(photo)).convert("RGB").resize((width, height))
    images = np.stack([np.asarray(rgb)] * batch)
    request = triton.InferInput("image", list(images.shape), "UINT8").set_data_from_numpy(images)
    # Ask for the labels alone: the logits are far larger.
    reply = client.infer(model, [request], outputs=[triton.InferRequestedOutput("labels")])

labels = reply.as_numpy("labels")[0]
Image.fromarray(labels.astype(np.uint16)).save(out)
names = json.loads(config.parameters["class_names"].string_value or "[]")
for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
    print(f"{count / labels.size:6.1%}  {names[label] if names else label}")
