select l_returnflag, l_linestatus, sum(l_quantity) as quantity, sum(l_extendedprice) as gross,
  sum(l_extendedprice * (1 - l_discount)) as net,
  sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as charged, avg(l_quantity) as mean_quantity,
  avg(l_extendedprice) as mean_price, avg(l_discount) as mean_discount, count(*) as items
from lineitem where l_shipdate <= date '1998-09-02' group by 1, 2;

with offers as (
  select s_acctbal, s_name, n_name, s_address, s_phone, s_comment, ps_partkey, ps_supplycost
  from partsupp join supplier on s_suppkey = ps_suppkey join nation on n_nationkey = s_nationkey
  join region on r_regionkey = n_regionkey where r_name = 'EUROPE')
select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
from part join offers on ps_partkey = p_partkey
where p_size = 15 and p_type like '%BRASS'
  and ps_supplycost = (select min(other.ps_supplycost) from offers other where other.ps_partkey = p_partkey)
order by s_acctbal desc, n_name, s_name, p_partkey limit 100;

select l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) as net
from customer join orders on o_custkey = c_custkey join lineitem on l_orderkey = o_orderkey
where c_mktsegment = 'BUILDING' and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
group by 1, 2, 3 order by net desc, o_orderdate, l_orderkey limit 10;

select o_orderpriority, count(*) as late from orders
where o_orderdate between date '1993-07-01' and date '1993-09-30'
  and exists (select 1 from lineitem where l_orderkey = o_orderkey and l_receiptdate > l_commitdate)
group by 1;

select n_name, sum(l_extendedprice * (1 - l_discount)) as net
from customer join orders on o_custkey = c_custkey join lineitem on l_orderkey = o_orderkey
join supplier on s_suppkey = l_suppkey and s_nationkey = c_nationkey
join nation on n_nationkey = s_nationkey join region on r_regionkey = n_regionkey
where r_name = 'ASIA' and year(o_orderdate) = 1994 group by 1;

select sum(l_extendedprice * l_discount) as forgone from lineitem
where year(l_shipdate) = 1994 and l_discount between 0.05 and 0.07 and l_quantity < 24;

select seller.n_name as sold_from, buyer.n_name as sold_to, year(l_shipdate) as shipped_in,
  sum(l_extendedprice * (1 - l_discount)) as net
from supplier join lineitem on l_suppkey = s_suppkey join orders on o_orderkey = l_orderkey
join customer on c_custkey = o_custkey join nation seller on seller.n_nationkey = s_nationkey
join nation buyer on buyer.n_nationkey = c_nationkey
where seller.n_name in ('FRANCE', 'GERMANY') and buyer.n_name in ('FRANCE', 'GERMANY')
  and seller.n_name <> buyer.n_name and year(l_shipdate) in (1995, 1996)
group by 1, 2, 3;

with sales as (
  select year(o_orderdate) as ordered_in, l_extendedprice * (1 - l_discount) as net, seller.n_name
  from part join lineitem on l_partkey = p_partkey join supplier on s_suppkey = l_suppkey
  join orders on o_orderkey = l_orderkey join customer on c_custkey = o_custkey
  join nation buyer on buyer.n_nationkey = c_nationkey join region on r_regionkey = buyer.n_regionkey
  join nation seller on seller.n_nationkey = s_nationkey
  where r_name = 'AMERICA' and year(o_orderdate) in (1995, 1996) and p_type = 'ECONOMY ANODIZED STEEL')
select ordered_in, sum(case when n_name = 'BRAZIL' then net else 0 end) / sum(net) as portion
from sales group by 1;

select n_name, year(o_orderdate) as ordered_in,
  sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) as profit
from part join lineitem on l_partkey = p_partkey join supplier on s_suppkey = l_suppkey
join partsupp on ps_suppkey = l_suppkey and ps_partkey = l_partkey
join orders on o_orderkey = l_orderkey join nation on n_nationkey = s_nationkey
where p_name like '%green%' group by 1, 2;

select c_custkey, c_name, c_acctbal, n_name, c_address, c_phone, c_comment,
  sum(l_extendedprice * (1 - l_discount)) as lost
from customer join orders on o_custkey = c_custkey join lineitem on l_orderkey = o_orderkey
join nation on n_nationkey = c_nationkey
where o_orderdate between date '1993-10-01' and date '1993-12-31' and l_returnflag = 'R'
group by 1, 2, 3, 4, 5, 6, 7 order by lost desc, c_custkey limit 20;

with stock as (
  select ps_partkey, ps_supplycost * ps_availqty as worth
  from partsupp join supplier on s_suppkey = ps_suppkey join nation on n_nationkey = s_nationkey
  where n_name = 'GERMANY')
select ps_partkey, sum(worth) as total from stock
group by 1 having sum(worth) > (select sum(worth) * 0.0001 from stock);

select l_shipmode, count(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 end) as urgent,
  count(case when o_orderpriority not in ('1-URGENT', '2-HIGH') then 1 end) as ordinary
from orders join lineitem on l_orderkey = o_orderkey
where l_shipmode in ('MAIL', 'SHIP') and l_shipdate < l_commitdate and l_commitdate < l_receiptdate
  and year(l_receiptdate) = 1994
group by 1;

with counted as (
  select c_custkey, count(o_orderkey) as placed
  from customer left join orders on o_custkey = c_custkey and o_comment not like '%special%requests%'
  group by 1)
select placed, count(*) as customers from counted group by 1;

select 100 * sum(case when p_type like 'PROMO%' then l_extendedprice * (1 - l_discount) else 0 end)
  / sum(l_extendedprice * (1 - l_discount)) as promoted
from lineitem join part on p_partkey = l_partkey
where l_shipdate between date '1995-09-01' and date '1995-09-30';

with sold as (
  select l_suppkey, sum(l_extendedprice * (1 - l_discount)) as net from lineitem
  where l_shipdate between date '1996-01-01' and date '1996-03-31' group by 1)
select s_suppkey, s_name, s_address, s_phone, net from supplier join sold on l_suppkey = s_suppkey
where net = (select max(best.net) from sold best);

select p_brand, p_type, p_size, count(distinct ps_suppkey) as suppliers
from partsupp join part on p_partkey = ps_partkey
where p_brand <> 'Brand#45' and p_type not like 'MEDIUM POLISHED%' and p_size in (3, 9, 14, 19, 23, 36, 45, 49)
  and ps_suppkey not in (select s_suppkey from supplier where s_comment like '%Customer%Complaints%')
group by 1, 2, 3;

select sum(item.l_extendedprice) / 7 as yearly from lineitem item join part on p_partkey = item.l_partkey
where p_brand = 'Brand#23' and p_container like 'MED %'
  and item.l_quantity < (
    select avg(other.l_quantity) / 5 from lineitem other where other.l_partkey = p_partkey);

select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) as quantity
from customer join orders on o_custkey = c_custkey join lineitem on l_orderkey = o_orderkey
where o_orderkey in (select big.l_orderkey from lineitem big group by 1 having sum(big.l_quantity) > 300)
group by 1, 2, 3, 4, 5 order by o_totalprice desc, o_orderdate limit 100;

select sum(l_extendedprice * (1 - l_discount)) as net from lineitem join part on p_partkey = l_partkey
where l_shipmode like '%AIR' and l_shipinstruct = 'DELIVER IN PERSON' and (
  p_brand = 'Brand#12' and p_container like 'SM %' and l_quantity between 1 and 11 and p_size <= 5
  or p_brand = 'Brand#23' and p_container like 'MED %' and l_quantity between 10 and 20 and p_size <= 10
  or p_brand = 'Brand#34' and p_container like 'LG %' and l_quantity between 20 and 30 and p_size <= 15);

select s_name, s_address from supplier join nation on n_nationkey = s_nationkey
where n_name = 'CANADA' and s_suppkey in (
  select ps_suppkey from partsupp
  where ps_partkey in (select p_partkey from part where p_name like 'forest%') and ps_availqty > (
    select sum(l_quantity) / 2 from lineitem
    where l_partkey = ps_partkey and l_suppkey = ps_suppkey and year(l_shipdate) = 1994));

select s_name, count(*) as delayed
from supplier join lineitem own on own.l_suppkey = s_suppkey join orders on o_orderkey = own.l_orderkey
join nation on n_nationkey = s_nationkey
where n_name = 'SAUDI ARABIA' and o_orderstatus = 'F' and own.l_receiptdate > own.l_commitdate
  and exists (
    select 1 from lineitem other where other.l_orderkey = own.l_orderkey and other.l_suppkey <> own.l_suppkey)
  and not exists (
    select 1 from lineitem late where late.l_orderkey = own.l_orderkey and late.l_suppkey <> own.l_suppkey
      and late.l_receiptdate > late.l_commitdate)
group by 1 order by delayed desc, s_name limit 100;

with abroad as (
  select c_custkey, left(c_phone, 2) as code, c_acctbal from customer
  where left(c_phone, 2) in ('13', '17', '18', '23', '29', '30', '31'))
select code, count(*) as customers, sum(c_acctbal) as balance from abroad
where c_acctbal > (select avg(other.c_acctbal) from abroad other where other.c_acctbal > 0)
  and not exists (select 1 from orders where o_custkey = c_custkey)
group by 1;
