# What a warehouse's lack of settings bears on. `base.things` is the conformance suite's.

clocks_of_instants: |
  select id, at_::varchar as text, at_::date as day, at_::timestamp as wall, hour(at_) as hour, year(at_) as year,
    dayofweek(at_) as dow, dayname(at_) as name, monthname(at_) as month, last_day(at_) as last, dayname(day) as of_day,
    date_trunc('day', at_) as midnight, date_trunc('minute', at_) as minute, strftime(at_, '%d %H:%M') as shown,
    date_diff('day', at_, wall) as days, date_diff('month', at_, timestamptz '2024-03-31 22:30:00+00') as months,
    wall::timestamptz as instant, at_ < wall as earlier, try_cast(wall::varchar as timestamptz) as read
  from base.things
instants_of_long_ago: |
  select t::varchar as text, date_trunc('minute', t) as minute
  from (values (timestamptz '1850-06-01 12:00:30+00'), (timestamptz '1969-12-31 23:59:59.5+00')) v(t)
instants_around_changes_of_the_clock: |
  select t, t + interval 1 day as next, t - interval 1 day as previous, t + interval 24 hour as hours,
    t + 2 * interval 1 week as weeks, t + interval 1 month as month, t - interval 1 year as year, t + to_days(-1) as back,
    t - to_seconds(90000.5) as seconds, t + interval 1500 millisecond as millis, t::date + to_hours(26) as clock
  from (values (timestamptz '2024-03-30 01:30:00+00'), (timestamptz '2024-04-01 00:30:00+00'),
    (timestamptz '2024-10-26 00:30:00+00'), (timestamptz '2024-10-28 01:30:00+00'), (timestamptz '2024-09-27 00:30:00+00'),
    (timestamptz '2024-10-13 00:30:00+00'), (timestamptz '2025-10-27 01:30:00+00')) v(t)
times_of_day: |
  select id, wall::time as t, wall::time::varchar as text, hour(wall::time) as hour, microsecond(wall::time) as micros,
    wall::time < time '08:05:09.000001' as early, wall::time = time '02:30' as same,
    try_cast(' 8:05:09.50' || left(tag, 0) as time) as read, max(wall::time) over () as latest
  from base.things
json_with_repeated_keys: |
  select d, json_valid(d) as valid
  from (values ('{"a":1,"a":{"b":1,"b":[{},{}]}}'), ('{"a":1, "b":2,}'), ('{,"a":1}'), ('[1,"a":2]'), ('{"a":1,"a"}'),
    ('{"a":"},{","a":NaN}'), ('{"a":1},"a":2')) v(d)
parameters_and_subqueries_where_spark_has_lambdas: |
  select id, upper($word) as word, round(ratio * $least, 1) as product, (ratio / $least)::varchar as quotient,
    nullif(m, (select max(m) from base.things)) as less_the_greatest, try_cast($word || id as date) as day
  from base.things
texts_like_variables: |
  select '${env:HOME}' as a, '\${x}' as b, '(select 1) -> ' || upper(name) as c from base.things
decimals_that_keep_their_places: |
  select sum(amount) * sum(amount) as square, max(amount::decimal(18,8) * 0.0000001) as small from base.things
