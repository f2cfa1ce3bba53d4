"""Segment an image on a Triton server. Usage: triton_client.py HOST:PORT MODEL IMAGE LABELS.png"""

import json
import sys

import numpy as np
import tritonclient.grpc as triton
from PIL import Image, ImageOps

url, model, path, out = sys.argv[1:]
with triton.InferenceServerClient(url) as client:
    config = client.get_model_config(model).config
    dims, order = config.input[0].dims, config.parameters["channel_order"].string_value
    batch, *shape = [1, *dims] if config.max_batch_size else dims  # a fixed batch must be filled

    if order == "RGB":
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB").resize((shape[1], shape[0]))
    else:  # a camera's own bytes go in as they are
        image = np.fromfile(path, np.uint8)
        if image.size != np.prod(shape):
            sys.exit(f"{model} takes one raw {order} frame of {np.prod(shape)} bytes, and {path} is not one.")
    images = np.stack([np.reshape(image, shape)] * batch)
    request = triton.InferInput("image", list(images.shape), "UINT8").set_data_from_numpy(images)
    # Ask for the labels alone: the logits are far larger.
    reply = client.infer(model, [request], outputs=[triton.InferRequestedOutput("labels")])

labels = reply.as_numpy("labels")[0]
Image.fromarray(labels.astype(np.uint16)).save(out)
names = json.loads(config.parameters["class_names"].string_value or "[]")
for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
    print(f"{count / labels.size:6.1%}  {names[label] if names else label}")
