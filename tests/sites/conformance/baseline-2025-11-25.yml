# Scenarios that require sessions, which this server does not have.
server:
  # logging
  - logging-set-level
  - tools-call-with-logging
  # requests from the server to the client
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # subscriptions
  - resources-subscribe
  - resources-unsubscribe
