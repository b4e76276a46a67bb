name: warehouse
description: Retrains each Monday on last week's renewals, and posts to a webhook if that fails.
params:
  database: {type: str, description: "postgresql://USER@HOST/NAME, without the password."}
  registry: {type: uri, description: A folder or a prefix in a bucket.}
  day: {type: str, description: "The run's date. The query reads the seven days before it."}
steps:
  query:
    use: query_table
    with:
      database: $params.database
      password_variable: DB_PASSWORD
      values: {day: $params.day}
      sql: |
        SELECT customer_id, plan, monthly_price, support_tickets, logins, churned
        FROM renewals
        WHERE due >= CAST(:day AS date) - 7 AND due < CAST(:day AS date)
        ORDER BY customer_id
    secrets: {DB_PASSWORD: warehouse/password}
  retrain:
    use: retrain
    with:
      data: $query.table
      registry: $params.registry
      label: churned
      id: customer_id
on_exit:
  use: notify
  when: $run.status == failed
  with:
    url_variable: WEBHOOK_URL
    message: "The retrain for ${params.day} failed at ${run.failed_step}."
    fields: {run: $run.id, step: $run.failed_step, error: $run.error}
  secrets: {WEBHOOK_URL: warehouse/webhook}
schedule:
  cron: "0 3 * * MON"
  with: {day: "${run.date}"}
outputs:
  rows: $query.rows
  promoted: $retrain.promoted
  version: $retrain.version
  metrics: $retrain.metrics
  report: $retrain.report
