# People and vehicles from the air, where they are too small for a look at the whole picture.
#   pipeline run -c configs/drone.yaml
sources: [flight.mp4]
model: yolox-nano
tile: 416
rename: {car: vehicle, truck: vehicle, bus: vehicle}
classes: [person, vehicle]
max_detections: 1000
max_fps: 5
output: "out/{name}-drone.mp4"
jsonl: out/drone.jsonl
