# Example alert rules for the metrics of gpustagectl. Name this file in Prometheus's rule_files.
groups:
  - name: gpustage
    rules:
      - alert: GpustageDown
        expr: gpustage_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "gpustaged does not answer on {{ $labels.instance }}"

      - alert: GpustagePagesLost
        expr: increase(gpustage_feed_pages_lost_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Feed {{ $labels.feed }} loses pages: gpustagectl status names the cause"

      - alert: GpustageReaderLosesPages
        expr: increase(gpustage_reader_pages_lost_total[5m]) > 0 and gpustage_reader_monitor == 0
        labels: {severity: critical}
        annotations:
          summary: "Reader {{ $labels.reader }} of {{ $labels.feed }} fell a ring behind"

      - alert: GpustageReaderLags
        expr: |
          gpustage_reader_lag_pages / ignoring(reader) group_left gpustage_feed_ring_pages > 0.8
          and gpustage_reader_monitor == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Reader {{ $labels.reader }} of {{ $labels.feed }} has most of the ring unread"

      - alert: GpustageTooFewSlots
        expr: |
          gpustage_feed_longest_stall_seconds > gpustage_feed_slots_last_seconds
          and on(instance, job, feed) gpustage_feed_info{when_full="overwrite"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The slots of {{ $labels.feed }} would not outlast the longest stall seen"

      - alert: GpustageFeedSilent
        expr: gpustage_feed_run_open == 1 and rate(gpustage_feed_pages_published_total[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} has an open run, but no pages"

      - alert: GpustageProblem
        expr: gpustage_problems > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "gpustagectl status shows a problem on {{ $labels.instance }}"
