"""Print each emotion's probability: python predict_onnx.py clip.wav

It needs only onnxruntime and NumPy. The graph leaves out three things that `sergrid predict` does:
- Decoding. It takes 16 kHz mono samples. To convert a file: ffmpeg -i in.mp3 -ar 16000 -ac 1 clip.wav
- Speech detection. Noise and silence get an emotion too, and long pauses are not cut out.
- Speakers. Every clip is predicted as from an unknown speaker.
"""

import json
import os
import sys
import wave
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It must be set before the import.
import numpy as np
import onnxruntime

with wave.open(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__)) as clip:
    if (clip.getframerate(), clip.getnchannels(), clip.getsampwidth()) != (16000, 1, 2):
        sys.exit(f"{sys.argv[1]} is not 16 kHz mono 16-bit. Convert it: ffmpeg -i IN -ar 16000 -ac 1 OUT.wav")
    audio = np.frombuffer(clip.readframes(clip.getnframes()), np.int16) / np.float32(32768)
session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))
labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
[probabilities] = session.run(["probabilities"], {"audio": audio[None]})
print(json.dumps(dict(zip(labels, probabilities[0].tolist(), strict=True))))
