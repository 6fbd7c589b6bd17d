# Types, checks, masks and writes. Each case is a pipeline's stages, and the files that each of its runs finds.

declared_types:
  stages:
    s:
      acquire: {object: a.csv}
      columns: {n: integer, d: "decimal(6,2)", f: float, b: boolean, day: date, at_: timestamp, wall: datetime, t: time, j: json, raw: binary}
  runs:
    - files:
        a.csv: |
          id,n,d,f,b,day,at_,wall,t,j,raw
          1,-9223372036854775808,9999.99,1e-7,yes,2024-02-29,2024-03-31T02:30:00+01:00,2024-03-31 02:30,23:59:59.999999,"{""a"": [1]}",héllo
          2,007,.5,-0.25,F,0001-01-01,2024-01-01 00:00:00,2024-01-01,00:00,null,
          3,,,,,,,,,,
          4,1.5,1.005,NaN,maybe,2023-02-29,2024-01-01T25:00:00Z,2024-01-01T00:00:00Z,24:00:00,{,x
          5,9223372036854775808,10000,1e999,2,0000-01-01,infinity,now,1:5,"{'a': 1}",x
          6,0x10,1e2,0x1p3,on,today,epoch,2024-13-01,allballs,1,x
inferred_types:
  stages: {s: {acquire: {object: a.csv}}}
  runs:
    - files:
        a.csv: |
          whole,code,money,ratio,day,at_,truth,empty,mixed
          1,00742,1.50,1e3,2024-01-01,2024-01-01T00:00:00Z,true,,1
          -2,12,2,0.5,2024-12-31,2024-06-01T10:00:00+02:00,false,,x
spellings:
  stages:
    s: {acquire: {object: a.csv}, columns: {amount: "decimal(10,2)", day: date}}
  runs:
    - files: {a.csv: "amount;day\n1.234,50;31.01.2024\n€ 2,5;01.02.2024\nn/a;30.02.2024\n"}
nested_records:
  stages:
    s: {acquire: {object: a.jsonl}, columns: {mail: {type: text, path: who.mail, mask: hash}, total: {type: "decimal(6,2)", path: sums.total}}}
  runs:
    - files:
        a.jsonl: |
          {"id": 1, "who": {"mail": "a@b.example", "age": 3}, "sums": {"total": 1.10}}
          {"id": 2, "who": null, "sums": {"total": "x"}}
          not json
constraints:
  stages:
    s:
      acquire: {object: a.csv}
      columns:
        id: {type: integer, required: true, unique: true, min: 1, max: 9}
        code: {type: text, values: [ab, Äb, abc, AB, a], pattern: '^\w+$', min_length: 2, max_length: 2}
        name: {type: text, min: B, max: a}
  runs:
    - files: {a.csv: "id,code,name\n1,ab,Z\n2,Äb,B\n3,abc,b\n3,AB,A\n,a,\n0,zz,a\n10,,\n4,,\n5,ab,C,surplus\n"}
row_checks:
  stages:
    known: {transform: "select id, tag from base.things"}
    s:
      acquire: {object: a.csv}
      columns: {id: integer, other: integer, tag: text}
      checks:
        ordered: id < other
        unless_null: {expect: other <> 5, nulls: pass}
        only_noted: {expect: id <> 1, on_fail: warn}
        pair: {unique: [other, tag]}
        known_id: {references: {column: id, in: known.id}}
        known_tag: {references: {column: tag, in: known.tag}, nulls: fail}
  runs:
    - files: {a.csv: "id,other,tag\n1,2,a\n2,,a\n3,5,b\n4,9,c\n5,9,c\n99,100,A\n6,7,\nx,1,a\n"}
batch_checks:
  stages:
    s:
      acquire: {object: a.csv}
      columns: {day: date}
      checks:
        enough: {row_count: {min: 2}}
        recent: {freshness: {column: day, within: 1d}, on_fail: warn}
  runs:
    - files: {a.csv: "day\n2020-01-01\n2020-01-02\n"}
    - {files: {a.csv: "day\n2020-01-01\nx\n"}, fails: [s]}
    - files: {a.csv: "day\n2020-01-01\n2999-01-01\n"}
a_check_that_raises:
  stages:
    s: {acquire: {object: a.csv}, columns: {code: text}, checks: {numeric: cast(code as integer) > 0}}
  runs:
    - {files: {a.csv: "code\n1\nx\n"}, fails: [s]}
    - files: {a.csv: "code\n1\n-1\n"}
where:
  stages:
    s: {acquire: {object: a.csv, where: amount >= $least and tag <> 'x'}, columns: {amount: "decimal(6,2)"}}
  runs:
    - files: {a.csv: "amount,tag\n2.50,a\n2.49,a\n3,x\nodd,a\n,a\n"}
masks:
  stages:
    s:
      acquire: {object: a.csv}
      columns:
        mail: {type: text, mask: hash, unique: true, class: pii}
        n: {type: integer, mask: hash}
        at_: {type: timestamp, mask: hash}
        name: {type: text, mask: redact}
        card: {type: text, mask: partial, class: pci}
        pin: {type: integer, mask: drop, min: 1}
    again: {transform: "select mail, card, upper(card) as derived from s"}
    hashed_in_sql: {transform: "select id, name, amount, day, flag from base.things", columns: {name: {type: text, mask: hash}, amount: {type: "decimal(10,2)", mask: hash}, day: {type: date, mask: hash}, flag: {type: boolean, mask: hash}}}
    looked_up:
      acquire: {object: a.csv}
      columns: {mail: {type: text, mask: hash}}
      other_columns: drop
      checks: {known: {references: {column: mail, in: s.mail}}}
  runs:
    - files:
        a.csv: |
          mail,n,at_,name,card,pin
          zoë@b.example,007,2024-01-01T01:00:00.50+01:00,Zoë,4111111111111111,1
          ,,,,😀日本語です,
          twice@b.example,x,x,A,1234,1
          twice@b.example,1,,B,12345,0
          shifted,1,,,,1,surplus
scrub:
  stages:
    s: {acquire: {object: a.csv}, columns: {memo: {type: text, mask: scrub}}}
  runs:
    - files: {a.csv: "memo\nmail zoe@b.example or +44 20 7946 0958\ncard 5555 5555 5555 4444 on 2024-03-01\nplain\n"}
replace:
  stages: {s: {acquire: {object: a.csv}, columns: {id: integer}}}
  runs:
    - files: {a.csv: "id,old\n1,a\n"}
    - {files: {a.csv: "id,old\n"}, fails: [s]}
    - files: {a.csv: "id,new\n2,2024-01-01\nx,\n"}
append:
  stages: {s: {acquire: {object: a.csv}, write: append}}
  runs:
    - {files: {a.csv: "id,later\n1,\n"}, run_id: first}
    - {files: {a.csv: "id,later\n9,\n"}, run_id: first}
    - files: {a.csv: "id,later,more\n1,5,x\n"}
merge:
  stages:
    s:
      acquire: {object: a.csv}
      columns: {id: integer, seen: integer}
      write: {mode: merge, key: [id], order_by: seen, delete_when: v = 'gone'}
    changes: {transform: {sql: select * from s, incremental: {changes: s}}}
  runs:
    - files: {a.csv: "id,seen,v\n1,5,a\n,5,b\n3,5,c\n3,5,c\n4,5,d\n4,5,e\n5,,f\n"}
    - files: {a.csv: "id,seen,v\n1,4,older\n,5,tied\n3,6,gone\n5,1,ordered\n"}
    - files: {a.csv: "id,seen,v\n3,5,late\n1,5,a\n"}
window:
  stages:
    s: {acquire: {object: a.csv}, columns: {at_: timestamp}, write: {mode: window, column: at_}}
  runs:
    - {files: {a.csv: "id,at_\n1,2024-03-30T22:59:59Z\n"}, window: "2024-03-30"}
    - files: {a.csv: "id,at_\n2,2024-03-30T23:00:00Z\n3,2024-03-31T22:00:00Z\n"}
    - files: {a.csv: "id,at_\n4,2024-03-31T21:59:59Z\n5,\n"}
window_appended_again:
  stages:
    s: {acquire: {object: a.csv, where: at_ >= $window_start}, columns: {at_: timestamp}, write: append}
  runs:
    - files: {a.csv: "v,at_\na,2024-03-31T10:00:00Z\na,2024-03-31T10:00:00Z\n"}
    - {files: {a.csv: "v,at_\nb,2024-03-31T10:00:00Z\n"}, fails: [s]}
    - files: {a.csv: "v,at_\na,2024-03-31T10:00:00Z\na,2024-03-31T10:00:00Z\n,2024-03-31T11:00:00Z\n"}
history:
  stages:
    s:
      acquire: {object: "*.csv", incremental: files}
      columns: {id: integer, since: date}
      write: {mode: history, key: [id], order_by: since}
  runs:
    - files: {a.csv: "id,since,v\n1,2024-01-01,a\n1,2024-02-01,b\n2,2024-01-01,c\n"}
    - files: {b.csv: "id,since,v\n1,2024-03-01,b\n2,2024-03-01,d\n2,2023-01-01,older\n3,,undated\n"}
incremental_files:
  stages: {s: {acquire: {object: "*.csv", incremental: files}, columns: {id: integer}}}
  runs:
    - files: {a.csv: "id\n1\nx\n", b.csv: "id\n2\n"}
    - {}
    - files: {a.csv: "id\n3\n"}
incremental_cursor:
  stages:
    s:
      acquire: {object: a.csv, incremental: {cursor: at_, lookback: 1h}}
      columns: {at_: timestamp, mail: {type: text, mask: hash}}
  runs:
    - files: {a.csv: "at_,mail\n2024-01-01T10:00:00Z,a\n2024-01-01T12:00:00Z,b\n,c\n"}
    - files: {a.csv: "at_,mail\n2024-01-01T10:30:00Z,too late\n2024-01-01T11:30:00Z,late\n2024-01-01T12:00:00Z,b\n2024-01-01T12:00:00Z,b\n,c\n"}
