# Filebeat: txhound's alerts from Kafka into Elasticsearch. See docs/forwarding.md.

filebeat.inputs:
  - type: kafka
    hosts: "${KAFKA_SERVERS:127.0.0.1:9092}"
    topics: ["${TXHOUND_STREAM:txhound}.alerts"]
    group_id: "${TXHOUND_STREAM:txhound}.filebeat"
    initial_offset: oldest
    # Kafka 4 refuses older protocols.
    version: "2.1.0"

processors:
  - decode_json_fields:
      fields: [message]
      target: ""
      # An alert has a `message` of its own, which replaces the JSON text.
      overwrite_keys: true
      add_error_key: true
  # Remove this to index replays too.
  - drop_event:
      when.equals:
        unmapped.replay: true
  # A repeat gets the same id, so Elasticsearch keeps one copy.
  - fingerprint:
      fields: [metadata.uid]
      target_field: "@metadata._id"
  - timestamp:
      field: metadata.processed_time
      layouts: [UNIX_MS]

output.elasticsearch:
  hosts: ["${ELASTICSEARCH_URL}"]
  # As id:key, not in base64.
  api_key: "${ELASTICSEARCH_API_KEY}"
  index: txhound-alerts
  # Otherwise an alert that Elasticsearch refuses is dropped.
  non_indexable_policy.dead_letter_index:
    index: txhound-refused

# Filebeat writes 0.0 as 0, so without this template a score could become an integer field.
setup.template:
  name: txhound-alerts
  pattern: txhound-alerts
  json:
    enabled: true
    name: txhound-alerts
    # Relative to Filebeat's configuration folder.
    path: elasticsearch-template.json
setup.ilm.enabled: false
