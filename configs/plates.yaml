# Reads number plates: vehicles, then the plate on each, then its text. With tracking, each vehicle
# gets one reading, which is in an event of the type "ended". Bring a plate detector and a reader:
#   pipeline run -c configs/plates.yaml
sources: [traffic.mp4]
model: yolox-s
rename: {car: vehicle, truck: vehicle, bus: vehicle, motorcycle: vehicle}
classes: [vehicle]
track: true
secondary:
  plate: {model: plates.onnx, classes: [vehicle], labels: [plate], min_size: 64}
  number: {model: reader.onnx, family: text, classes: [plate]}
jsonl: out/plates.jsonl
