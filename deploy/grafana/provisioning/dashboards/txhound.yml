apiVersion: 1

providers:
  - name: txhound
    folder: txhound
    type: file
    options:
      path: $DASHBOARDS_DIR
