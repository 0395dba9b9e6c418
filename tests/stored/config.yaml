sources: [clip.mp4]
model: model.onnx
device: cpu
conf: 0.5
classes: [red, green, blue]
max_frames: 20
lines:
  middle: [[0.5, 0], [0.5, 1]]
zones:
  top:
    points: [[0, 0], [256, 0], [256, 64], [0, 64]]
    anchor: center
    classes: [red, green]
    streams: [clip.mp4]
jsonl: results.jsonl
csv: results.csv
mot: results.txt
report: report.json
