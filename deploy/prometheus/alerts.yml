# docs/operations.md says what to do about each. Test with: promtool test rules alerts.test.yml
groups:
  - name: oddsmith
    rules:
      - alert: OddsmithDown
        expr: up == 0 and on (job, instance) max_over_time(oddsmith_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: OddsmithNotReady
        expr: oddsmith_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not at work. Its /readyz says why."

      - alert: OddsmithLagging
        expr: max by (job, role) (oddsmith_behind_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} has not caught up for over 10 minutes."

      - alert: OddsmithStoppage
        expr: max by (job, cause) (oddsmith_stoppage) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Scoring, joining or training has stopped: {{ $labels.cause }}. The status page says more."

      # A loss is mostly found at a start, and then the counter is never scraped at zero.
      - alert: OddsmithInputLost
        expr: |
          sum by (job) (
            increase(oddsmith_offsets_lost_total[1h]) > 0
              or (oddsmith_offsets_lost_total > 0 unless oddsmith_offsets_lost_total offset 1h)
              or (oddsmith_offsets_lost_total > 0 and time() - oddsmith_process_start_time_seconds < 3600)
          )
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted events or labels before they were read.

      - alert: OddsmithDeadLetters
        expr: |
          sum by (job, reason) (rate(oddsmith_dead_letters_total[10m]))
            > on (job) group_left
          0.01 * sum by (job) (rate(oddsmith_events_scored_total[10m]) + rate(oddsmith_labels_read_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the input is refused as {{ $labels.reason }}."

      - alert: OddsmithSchemaRegistryFailing
        expr: max by (job) (oddsmith_schema_registry_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Records wait for a schema that cannot be fetched.

      - alert: OddsmithLabelFeedStalled
        expr: max by (job) (oddsmith_label_feed_stalled) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Labels have stopped coming, and learning is paused.

      # Under --unlabelled skip nothing stalls, and a feed that never began cannot.
      - alert: OddsmithLabelFeedSilent
        expr: |
          sum by (job) (increase(oddsmith_events_scored_total[2h])) > 1000
            unless
          sum by (job) (increase(oddsmith_labels_total[2h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Events are coming, and no label has been joined for hours.

      - alert: OddsmithLabelsMissTheirEvents
        expr: |
          sum by (job) (increase(oddsmith_labels_total{outcome=~"late|unmatched"}[1h]))
            > clamp_min(sum by (job) (increase(oddsmith_labels_total{outcome="joined"}[1h])), 100)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most labels find no waiting event.

      - alert: OddsmithNoModel
        expr: |
          max by (job) (oddsmith_model_version) == 0
            and sum by (job) (rate(oddsmith_events_scored_total[30m])) > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: Events are coming, and there is no model to score them.

      - alert: OddsmithModelStale
        expr: |
          max by (job) (oddsmith_model_age_seconds) > 6 * 3600
            and sum by (job) (rate(oddsmith_events_scored_total[30m])) > 0
            unless max by (job) (oddsmith_model_pinned) == 1
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: Events are coming, and the live model is over 6 hours old.

      - alert: OddsmithRetrainsRefused
        expr: |
          sum by (job) (increase(oddsmith_retrains_total{outcome="refused"}[1h])) >= 3
            unless sum by (job) (increase(oddsmith_retrains_total{outcome="passed"}[1h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gate has refused every retrain of the last hour.

      # Off by over 10%, and by over four standard errors, so that a quiet stream raises no alarm.
      - alert: OddsmithMiscalibrated
        expr: |
          abs(job:oddsmith_judged_predicted:increase1h - job:oddsmith_judged_observed:increase1h)
              > 0.1 * job:oddsmith_judged_observed:increase1h
              > 4 * sqrt(sum by (job) (increase(oddsmith_judged_variance_total[1h])))
            and (job:oddsmith_judged_predicted:increase1h >= 100 or job:oddsmith_judged_observed:increase1h >= 100)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Predicted and observed positives are over 10% apart.

      - alert: OddsmithWorseThanBaseRate
        expr: |
          sum by (job) (oddsmith_live_log_loss) > 1.05 * sum by (job) (oddsmith_live_base_log_loss > 0)
            and job:oddsmith_judged_observed:increase1h >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The scores predict worse than a constant would.

      - alert: OddsmithSliceMiscalibrated
        expr: max by (job, field) (oddsmith_slices_off) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "For some value of {{ $labels.field }}, predicted and observed positives are over 10% apart."

      - alert: OddsmithFieldMissing
        expr: max by (job) (oddsmith_missing_fields) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events have stopped carrying a field that the model relies on.

      - alert: OddsmithTopicsUntrimmed
        expr: max by (job) (oddsmith_untrimmed_topics) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The service cannot trim its topics, which will grow.

      - record: job:oddsmith_judged_predicted:increase1h
        expr: sum by (job) (increase(oddsmith_judged_predicted_total[1h]))

      - record: job:oddsmith_judged_observed:increase1h
        expr: sum by (job) (increase(oddsmith_judged_observed_total[1h]))
