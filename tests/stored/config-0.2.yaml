sources: [clip.mp4]
model: model.onnx
conf: {default: 0.3, red: 0.45}
rename: {green: other, blue: other}
ignore: [[[0.9, 0.9], [1, 0.9], [1, 1]]]
zones:
  top: [[0, 0], [1, 0], [1, 0.3], [0, 0.3]]
alerts:
  somebody: {zone: top, more_than: 0, for: 0s, cooldown: 5m}
ground:
  points: [[0, 0], [256, 0], [256, 192], [0, 192]]
  metres: [[0, 0], [8, 0], [8, 6], [0, 6]]
draw: [boxes, labels, clock]
caption: '{label} {id} {data.speed:.0f} km/h'
colours: {red: white, other: '#2060ff'}
recorded_at: 2026-03-01 10:00
timezone: UTC
store: site.db
output: drawn.mp4
jsonl: results-0.2.jsonl
