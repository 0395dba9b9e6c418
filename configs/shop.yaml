# A shop that remembers: visitors by the hour, a message when the queue is long, and its video.
#   export CAMERA_PASSWORD=... HOOK_TOKEN=...
#   pipeline run -c configs/shop.yaml
#   pipeline counts shop/shop.db --since yesterday --until today
model: yolox-nano
classes: [person]
timezone: Europe/Berlin
cameras:
  entrance:
    url: rtsp://viewer:${CAMERA_PASSWORD}@10.0.0.5/stream1
    lines: {door: [[0.1, 0.6], [0.9, 0.6]]}
  till:
    url: rtsp://viewer:${CAMERA_PASSWORD}@10.0.0.6/stream1
    zones: {queue: [[0.4, 0.5], [0.9, 0.5], [0.9, 1], [0.4, 1]]}
alerts:
  long-queue: {zone: queue, more_than: 3, for: 30s, cooldown: 5m}
  long-wait: {zone: queue, longer_than: 4m}
  intruder: {classes: [person], hours: "22:00-06:00"}
  camera-down: {down: true, for: 1m}
store: shop/shop.db
store_retention: 90d
webhook: https://hooks.example.com/shop
webhook_headers: {Authorization: "Bearer ${HOOK_TOKEN}"}
record: shop/recordings
clips: shop/clips
retention: 7d
record_size: 200GB
serve: 8080
