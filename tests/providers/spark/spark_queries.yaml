# Where Spark's own functions differ from DuckDB's. They read the conformance suite's `base.things`.

text_edges: select id, upper(name || 'ﬁŉᾳǆ') as u, lower(name || 'İΣ ΟΔΟΣ') as l, substr(name, m - 4, m - 3) as a, substr(name, 0, 2) as b, substr(name, -20, 18) as c, substr(name, -20) as c2, substr(name, 0) as c3, right(name, m - 4) as d, left(name, m - 4) as e, split_part(name, '', 2) as f, split_part(name, 'p', -1) as g, split_part(name, 'p', 0) as h, translate(name, 'pa', 'X') as i, ascii(name) as j, strlen(name) as k, hex(name) as h2, '${env:HOME} \ '' ${java.home}' as t, upper($word) as w, len(string_split(name, '.')) as parts, string_split(name, '') as letters, ltrim(name, ' a') as lt, repeat(tag, m) as r from base.things
regex_edges: |
  select id, regexp_replace(name, 'p*', '-', 'g') as a, regexp_replace(name, '(a)|(p)', '$1\2\0\\1') as b, regexp_matches(name || chr(10), 'e$') as c,
  regexp_matches(name, '\bpfel') as d, regexp_extract(name, '[[:upper:]][^\s&&]+') as e, regexp_matches(name, '(?i)äPFEL') as f, regexp_extract(name, '\p{Lu}\pL') as g,
  regexp_full_match(name || chr(13), '.*') as h, regexp_replace(name, '', '|', 'g') as i, regexp_extract(name, '(?P<x>a)(z)?', 2) as j, regexp_matches(name, 'a{,2}[[]?') as k from base.things
floats: |
  select x, cast(x as text) as t, try_cast(x as integer) as i, try_cast(x as decimal(12,2)) as d, round(x, 2) as r, round(x, -1) as r2, trunc(x) as w, cast(ceil(x) as text) as c, x / 0 as q, x % 2 as m, ln(x) as l
  from (select cast(s as double) as x from (values ('2e23'), ('1e16'), ('123456789012345.6'), ('0.0001'), ('0.00001234'), ('-0.0'), ('nan'), ('-inf'), ('0.30000000000000004'), ('1.005'), ('-0.5'), ('100'), ('1e300'), ('2.675')) v(s))
casts: |
  select s, try_cast(s as integer) as i, try_cast(s as decimal(4,1)) as d, try_cast(s as double) as f, try_cast(s as boolean) as b, json_valid(s) as j
  from (values ('1.5'), ('-2.55'), (' 7 '), ('1e2'), ('1d'), ('1_000'), ('99999999999999999999'), ('T'), (''), ('[1,]'), ('{} x'), ('1,2'), ('{"a":1,"a":2}'), ('''a'''), ('NaN'), ('1] ['), (null)) v(s)
times: |
  select s, try_cast(s as date) as d, try_cast(s as timestamp) as w, try_cast(s as timestamptz) as i, cast(try_cast(s as timestamptz) as text) as t
  from (values ('2024-10-27 02:30:00'), ('2024-03-31T02:30'), ('2024-2-3'), ('2023-02-29'), ('1500-01-01 00:00:00.1234569'), ('9999-12-31 23:59:59'), ('x')) v(s)
zoned: select s, cast(s as timestamptz) as i, cast(s as date) as d, cast(s as timestamp) as w from (values ('2024-01-01T23:30:00-05'), ('2024-01-01 01:30:00+0530'), ('2024-01-01 01:30:00 UTC')) v(s)
clock: select id, cast(wall as time) as t, cast(cast(wall as time) as text) as s, minute(cast(wall as time)) as m, epoch(wall) as e, date_trunc('hour', wall) as h, date_trunc('hour', at_) as h2, millisecond(wall) as ms, strftime(at_, '%a %b %-d %y %I%p %j %f %%') as f, dayname(day) as n, cast(wall as text) as wt, at_ - interval 1 month as before, wall + m * interval 1 day as later, date_diff('day', at_, wall) as dd, date_diff('week', day, date '2024-03-01') as ww from base.things
strptime: select s, try_strptime(s, ['%d %b %y', '%I:%M%p', '%Y%m%d']) as t from (values ('1 feb 69'), ('29 FEB 68'), ('12:05am'), ('13:05pm'), ('20240230'), ('20240229')) v(s)
json: |
  select s, json_extract(s, '$.a') as a, s ->> 'b' as b, json_extract_string(s, '/a/1') as c, json_type(s) as t, json_keys(s) as k
  from (values ('{"b": "\u00e9\n", "a": [1e2, {"z": 1e-7, "y": "],"}, 2.50, 1e21]}'), ('[1]'), ('{"a": null, "b": "null"}'), ('3'), (null)) v(s)
aggregates: select tag, list(n order by id desc) as l, first(name order by amount desc, id) as f, last(n order by id) as la, arg_max(name, id) as a, string_agg(distinct m, '|' order by m) as s, count_if(flag) as c, sum(n) filter (where flag) as su, count(distinct m) filter (where id > 1) as cd, min(flag) as mf, quantile_disc(name, 0.5) as q from base.things group by tag
windows: select id, sum(m) filter (where flag) over (order by id) as a, count(*) over () as b, sum(m) over (partition by tag) as c, sum(m) over (order by m range between 1 preceding and current row) as d, nth_value(n, 2) over (order by id) as f, lag(n, 1 ignore nulls) over (order by id) as g, string_agg(tag) over (order by id) as h, sum(m) over w as i, sum(m) over (range unbounded preceding) as j from base.things window w as (rows between unbounded preceding and unbounded following)
distinct_order: select distinct m + 1 as k from base.things order by k desc limit 2 offset 1
group_expr: select upper(name) as u, cast(ratio as text) as t, amount * $least as p, count(*) as n from base.things group by 1, 2, 3 having upper(name) <> 'X' order by 1
group_const: select 1 as one, 'a' as a, count(*) as n from base.things group by 1, 2
order_const: select 5 as five, id from base.things order by 1, (select max(m) from base.things b where b.id = things.id + 1), row_number() over (order by id) limit 2
group_date: select date_trunc('day', at_) as d, sum(amount) as s from base.things group by all order by sum(m), 1 limit 3
right_join: select a.id, b.id as b from base.things a right join (select * from base.things where id > 3) b using (n)
not_in: select id, n in (select n from base.things where id > 3) as a, n > any (select m from base.things) as b, n <> all (select n from base.things where id < 0) as c from base.things where m not in (select 5)
integers: select id, sum(n) over () // 7 as a, sum(n) over () * 2 as b, round(n, -1) as c, nullif(m, 2.0) as d, cast(flag as int) as e, ratio // 2 as f, amount % 3 as g, -m - -1 as h from base.things
lambdas: |
  select id, list_transform(string_split(name, 'p'), lambda x, i: x || i || tag) as a, string_split(name, 'p')[1] as b, list_filter([m, n], lambda x: x > 2) as c from base.things
