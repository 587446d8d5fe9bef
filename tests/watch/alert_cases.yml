# For promtool test rules. Feed "bad" has every fault, and feed "good" none but a slow monitor.
rule_files: [../../client/ctl/watch/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpustage_up{instance="a"}', values: 0x15}
      - {series: 'gpustage_up{instance="b"}', values: 1x15}
      - {series: 'gpustage_problems{instance="b"}', values: 2x15}
      - {series: 'gpustage_problems{instance="c"}', values: 0x15}
      - {series: 'gpustage_feed_info{feed="bad",when_full="overwrite"}', values: 1x15}
      - {series: 'gpustage_feed_info{feed="good",when_full="wait"}', values: 1x15}
      - {series: 'gpustage_feed_pages_lost_total{feed="bad"}', values: 0+1x15}
      - {series: 'gpustage_feed_pages_lost_total{feed="good"}', values: 7x15}
      - {series: 'gpustage_feed_pages_published_total{feed="bad"}', values: 9x15}
      - {series: 'gpustage_feed_pages_published_total{feed="good"}', values: 0+9x15}
      - {series: 'gpustage_feed_run_open{feed="bad"}', values: 1x15}
      - {series: 'gpustage_feed_run_open{feed="good"}', values: 1x15}
      - {series: 'gpustage_feed_ring_pages{feed="bad"}', values: 100x15}
      - {series: 'gpustage_feed_ring_pages{feed="good"}', values: 100x15}
      - {series: 'gpustage_feed_longest_stall_seconds{feed="bad"}', values: 2x15}
      - {series: 'gpustage_feed_longest_stall_seconds{feed="good"}', values: 2x15}
      - {series: 'gpustage_feed_slots_last_seconds{feed="bad"}', values: 1x15}
      - {series: 'gpustage_feed_slots_last_seconds{feed="good"}', values: 1x15}
      - {series: 'gpustage_reader_monitor{feed="bad",reader="r"}', values: 0x15}
      - {series: 'gpustage_reader_monitor{feed="good",reader="r"}', values: 1x15}
      - {series: 'gpustage_reader_lag_pages{feed="bad",reader="r"}', values: 90x15}
      - {series: 'gpustage_reader_lag_pages{feed="good",reader="r"}', values: 90x15}
      - {series: 'gpustage_reader_pages_lost_total{feed="bad",reader="r"}', values: 0+5x15}
      - {series: 'gpustage_reader_pages_lost_total{feed="good",reader="r"}', values: 0+5x15}
    promql_expr_test:
      - expr: count by (alertname, feed, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GpustageDown",instance="a"}', value: 1}
          - {labels: '{alertname="GpustageProblem",instance="b"}', value: 1}
          - {labels: '{alertname="GpustagePagesLost",feed="bad"}', value: 1}
          - {labels: '{alertname="GpustageReaderLosesPages",feed="bad"}', value: 1}
          - {labels: '{alertname="GpustageReaderLags",feed="bad"}', value: 1}
          - {labels: '{alertname="GpustageTooFewSlots",feed="bad"}', value: 1}
          - {labels: '{alertname="GpustageFeedSilent",feed="bad"}', value: 1}
