{{ config(materialized='table') }}

select countries.name as country, count(distinct orders.customer) as customers, sum(orders.amount) as total
from {{ ref('orders') }} as orders
join {{ ref('countries') }} as countries on countries.code = orders.country
group by countries.name
