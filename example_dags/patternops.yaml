# All technology lives here, so that pipelines name none.
stages:
  synthetic_payments: payment_stages:synthetic_payments

default: dev
profiles:
  dev:
    connections:
      reports: {type: files, path: out}
  governed:  # Needs `opa` on the PATH.
    policies: [{type: opa, files: policies}]
    connections:
      reports: {type: files, path: out}
