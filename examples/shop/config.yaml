database:
  url: ${DATABASE_URL}
sinks:
  events:
    url: ${SINK_URL}
    create_topics: true
producer_groups:
  shop:
    checker: transaction_log
