# In each test the job "sick" must raise the alert, and no other job may.
rule_files: [alerts.yml]

tests:
  - name: a process stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="sick", instance="a"}', values: 1x5 0x20}
      - {series: 'oddsmith_build_info{job="sick", instance="a"}', values: 1x5}
      - {series: 'up{job="another-program", instance="b"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 6m, alertname: OddsmithDown}
      - eval_time: 20m
        alertname: OddsmithDown
        exp_alerts:
          - exp_labels: {job: sick, instance: a, severity: critical}
            exp_annotations:
              summary: a does not answer.

  - name: a start that does not end
    interval: 1m
    input_series:
      - {series: 'oddsmith_ready{job="sick", instance="a"}', values: 0x20}
      - {series: 'oddsmith_ready{job="slow-start", instance="b"}', values: 0x5 1x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: OddsmithNotReady}
      - eval_time: 15m
        alertname: OddsmithNotReady
        exp_alerts:
          - exp_labels: {job: sick, instance: a, severity: critical}
            exp_annotations:
              summary: a is not at work. Its /readyz says why.

  - name: a backlog that lasts
    interval: 1m
    input_series:
      - {series: 'oddsmith_behind_seconds{job="sick", role="scorer"}', values: 0+60x20}
      - {series: 'oddsmith_behind_seconds{job="sick", role="joiner"}', values: 0x20}
      - {series: 'oddsmith_behind_seconds{job="burst", role="scorer"}', values: 0+60x7 0x13}
    alert_rule_test:
      - {eval_time: 8m, alertname: OddsmithLagging}
      - eval_time: 12m
        alertname: OddsmithLagging
        exp_alerts:
          - exp_labels: {job: sick, role: scorer, severity: warning}
            exp_annotations:
              summary: The scorer has not caught up for over 10 minutes.

  - name: a stoppage
    interval: 1m
    input_series:
      - {series: 'oddsmith_stoppage{job="sick", cause="open_transaction"}', values: 1x10}
      - {series: 'oddsmith_stoppage{job="sick", cause="no_leader"}', values: 1 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: OddsmithStoppage}
      - eval_time: 5m
        alertname: OddsmithStoppage
        exp_alerts:
          - exp_labels: {job: sick, cause: open_transaction, severity: critical}
            exp_annotations:
              summary: "Scoring, joining or training has stopped: open_transaction. The status page says more."

  - name: a loss that is counted before the first scrape, at a first start or a later one
    interval: 1m
    input_series:
      - {series: 'oddsmith_offsets_lost_total{job="sick"}', values: 900x150}
      - {series: 'oddsmith_process_start_time_seconds{job="sick"}', values: 0x99 6000x50}
    alert_rule_test:
      - &lost
        eval_time: 2m
        alertname: OddsmithInputLost
        exp_alerts:
          - exp_labels: {job: sick, severity: critical}
            exp_annotations:
              summary: Kafka deleted events or labels before they were read.
      - {eval_time: 90m, alertname: OddsmithInputLost}
      - {<<: *lost, eval_time: 110m}

  - name: retention overtakes the scorer
    interval: 1m
    input_series:
      - {series: 'oddsmith_offsets_lost_total{job="sick"}', values: 0x65 900x10}
      - {series: 'oddsmith_offsets_lost_total{job="long-ago"}', values: 900x75}
    alert_rule_test:
      - {eval_time: 64m, alertname: OddsmithInputLost}
      - eval_time: 70m
        alertname: OddsmithInputLost
        exp_alerts:
          - exp_labels: {job: sick, severity: critical}
            exp_annotations:
              summary: Kafka deleted events or labels before they were read.

  - name: dead letters, also when nothing else comes
    interval: 1m
    input_series:
      - {series: 'oddsmith_dead_letters_total{job="sick", reason="bad_json"}', values: 0+5x30}
      - {series: 'oddsmith_events_scored_total{job="sick"}', values: 0x30}
      - {series: 'oddsmith_labels_read_total{job="sick"}', values: 0x30}
      - {series: 'oddsmith_dead_letters_total{job="a-few", reason="bad_json"}', values: 0+5x30}
      - {series: 'oddsmith_events_scored_total{job="a-few"}', values: 0+1000x30}
      - {series: 'oddsmith_labels_read_total{job="a-few"}', values: 0+50x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: OddsmithDeadLetters}
      - eval_time: 25m
        alertname: OddsmithDeadLetters
        exp_alerts:
          - exp_labels: {job: sick, reason: bad_json, severity: warning}
            exp_annotations:
              summary: Over 1% of the input is refused as bad_json.

  - name: the registry is away
    interval: 1m
    input_series:
      - {series: 'oddsmith_schema_registry_failing{job="sick"}', values: 0 1x10}
      - {series: 'oddsmith_schema_registry_failing{job="blip"}', values: 0 1 0x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: OddsmithSchemaRegistryFailing}
      - eval_time: 5m
        alertname: OddsmithSchemaRegistryFailing
        exp_alerts:
          - exp_labels: {job: sick, severity: critical}
            exp_annotations:
              summary: Records wait for a schema that cannot be fetched.

  - name: one joiner of two stalls
    interval: 1m
    input_series:
      - {series: 'oddsmith_label_feed_stalled{job="sick", instance="a"}', values: 0 1x10}
      - {series: 'oddsmith_label_feed_stalled{job="sick", instance="b"}', values: 0x11}
      - {series: 'oddsmith_label_feed_stalled{job="well"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 2m, alertname: OddsmithLabelFeedStalled}
      - eval_time: 5m
        alertname: OddsmithLabelFeedStalled
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Labels have stopped coming, and learning is paused.

  - name: labels stop while events go on
    interval: 1m
    input_series:
      - {series: 'oddsmith_events_scored_total{job="sick", instance="scorer"}', values: 0+100x300}
      - {series: 'oddsmith_labels_total{job="sick", instance="joiner", outcome="joined"}', values: 0+5x60 300x240}
      - {series: 'oddsmith_events_scored_total{job="well"}', values: 0+100x300}
      - {series: 'oddsmith_labels_total{job="well", outcome="joined"}', values: 0+1x300}
      - {series: 'oddsmith_events_scored_total{job="idle"}', values: 5000x300}
      - {series: 'oddsmith_labels_total{job="idle", outcome="joined"}', values: 70x300}
    alert_rule_test:
      - {eval_time: 3h, alertname: OddsmithLabelFeedSilent}
      - eval_time: 270m
        alertname: OddsmithLabelFeedSilent
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Events are coming, and no label has been joined for hours.

  - name: labels with the wrong ids
    interval: 1m
    input_series:
      - {series: 'oddsmith_labels_total{job="sick", outcome="unmatched"}', values: 0+50x60}
      - {series: 'oddsmith_labels_total{job="sick", outcome="joined"}', values: 0+5x60}
      - {series: 'oddsmith_labels_total{job="some-late", outcome="late"}', values: 0+5x60}
      - {series: 'oddsmith_labels_total{job="some-late", outcome="joined"}', values: 0+50x60}
      - {series: 'oddsmith_labels_total{job="quiet", outcome="late"}', values: 0+1x60}
      - {series: 'oddsmith_labels_total{job="quiet", outcome="joined"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: OddsmithLabelsMissTheirEvents}
      - eval_time: 1h
        alertname: OddsmithLabelsMissTheirEvents
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Most labels find no waiting event.

  - name: a first model that never comes
    interval: 1m
    input_series:
      - {series: 'oddsmith_model_version{job="sick"}', values: 0x200}
      - {series: 'oddsmith_events_scored_total{job="sick"}', values: 0+10x200}
      - {series: 'oddsmith_model_version{job="idle"}', values: 0x200}
      - {series: 'oddsmith_events_scored_total{job="idle"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 2h, alertname: OddsmithNoModel}
      - eval_time: 190m
        alertname: OddsmithNoModel
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Events are coming, and there is no model to score them.

  - name: an old model, unless it is pinned or nothing comes
    interval: 1m
    input_series:
      - {series: 'oddsmith_model_age_seconds{job="sick"}', values: 0+60x480}
      - {series: 'oddsmith_events_scored_total{job="sick"}', values: 0+10x480}
      - {series: 'oddsmith_model_pinned{job="sick"}', values: 0x480}
      - {series: 'oddsmith_model_age_seconds{job="pinned"}', values: 0+60x480}
      - {series: 'oddsmith_events_scored_total{job="pinned"}', values: 0+10x480}
      - {series: 'oddsmith_model_pinned{job="pinned"}', values: 1x480}
      - {series: 'oddsmith_model_age_seconds{job="idle"}', values: 0+60x480}
      - {series: 'oddsmith_events_scored_total{job="idle"}', values: 9x480}
      - {series: 'oddsmith_model_pinned{job="idle"}', values: 0x480}
    alert_rule_test:
      - {eval_time: 6h, alertname: OddsmithModelStale}
      - eval_time: 8h
        alertname: OddsmithModelStale
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Events are coming, and the live model is over 6 hours old.

  - name: the gate refuses every retrain
    interval: 1m
    input_series:
      - {series: 'oddsmith_retrains_total{job="sick", outcome="refused"}', values: 0+1x30}
      - {series: 'oddsmith_retrains_total{job="sick", outcome="passed"}', values: 7x30}
      - {series: 'oddsmith_retrains_total{job="mixed", outcome="refused"}', values: 0+1x30}
      - {series: 'oddsmith_retrains_total{job="mixed", outcome="passed"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: OddsmithRetrainsRefused}
      - eval_time: 20m
        alertname: OddsmithRetrainsRefused
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: The gate has refused every retrain of the last hour.

  - name: a gap that is both large and beyond chance
    interval: 1m
    input_series:
      - {series: 'oddsmith_judged_predicted_total{job="sick"}', values: 0+80x90}
      - {series: 'oddsmith_judged_observed_total{job="sick"}', values: 0+100x90}
      - {series: 'oddsmith_judged_variance_total{job="sick"}', values: 0+90x90}
      - {series: 'oddsmith_judged_predicted_total{job="slight"}', values: 0+10500x90}
      - {series: 'oddsmith_judged_observed_total{job="slight"}', values: 0+10000x90}
      - {series: 'oddsmith_judged_variance_total{job="slight"}', values: 0+9000x90}
      - {series: 'oddsmith_judged_predicted_total{job="noisy"}', values: 0+2.5x90}
      - {series: 'oddsmith_judged_observed_total{job="noisy"}', values: 0+2x90}
      - {series: 'oddsmith_judged_variance_total{job="noisy"}', values: 0+2x90}
    alert_rule_test:
      - {eval_time: 20m, alertname: OddsmithMiscalibrated}
      - eval_time: 90m
        alertname: OddsmithMiscalibrated
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Predicted and observed positives are over 10% apart.

  - name: scores that do harm
    interval: 1m
    input_series:
      - {series: 'oddsmith_live_log_loss{job="sick"}', values: 0.3x60}
      - {series: 'oddsmith_live_base_log_loss{job="sick"}', values: 0.25x60}
      - {series: 'oddsmith_judged_observed_total{job="sick"}', values: 0+20x60}
      - {series: 'oddsmith_live_log_loss{job="well"}', values: 0.2x60}
      - {series: 'oddsmith_live_base_log_loss{job="well"}', values: 0.25x60}
      - {series: 'oddsmith_judged_observed_total{job="well"}', values: 0+20x60}
      - {series: 'oddsmith_live_log_loss{job="quiet"}', values: 0.3x60}
      - {series: 'oddsmith_live_base_log_loss{job="quiet"}', values: 0.25x60}
      - {series: 'oddsmith_judged_observed_total{job="quiet"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: OddsmithWorseThanBaseRate}
      - eval_time: 1h
        alertname: OddsmithWorseThanBaseRate
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: The scores predict worse than a constant would.

  - name: no permission to trim
    interval: 1m
    input_series:
      - {series: 'oddsmith_untrimmed_topics{job="sick"}', values: 2x20}
      - {series: 'oddsmith_untrimmed_topics{job="well"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: OddsmithTopicsUntrimmed}
      - eval_time: 20m
        alertname: OddsmithTopicsUntrimmed
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: The service cannot trim its topics, which will grow.

  - name: one slice is off, and a field has gone
    interval: 1m
    input_series:
      - {series: 'oddsmith_slices_off{job="sick", field="campaign"}', values: 2x40}
      - {series: 'oddsmith_slices_off{job="sick", field="country"}', values: 0x40}
      - {series: 'oddsmith_missing_fields{job="sick"}', values: 1x40}
      - {series: 'oddsmith_missing_fields{job="well"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: OddsmithSliceMiscalibrated}
      - eval_time: 40m
        alertname: OddsmithSliceMiscalibrated
        exp_alerts:
          - exp_labels: {job: sick, field: campaign, severity: warning}
            exp_annotations:
              summary: For some value of campaign, predicted and observed positives are over 10% apart.
      - eval_time: 20m
        alertname: OddsmithFieldMissing
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: Events have stopped carrying a field that the model relies on.
