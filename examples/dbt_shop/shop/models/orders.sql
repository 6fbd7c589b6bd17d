{{ config(materialized='incremental', unique_key='id') }}

select id, lower(email) as customer, country, amount, ordered_at
from {{ source('raw', 'raw_orders') }}
{% if is_incremental() %}
where ordered_at >= (select max(ordered_at) from {{ this }})
{% endif %}
