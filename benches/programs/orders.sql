-- Fills, indexes, changes and queries a table in memory.
CREATE TABLE orders (id INTEGER PRIMARY KEY, city TEXT, details TEXT);
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 60000)
INSERT INTO orders
SELECT n, printf('city %d', n * 7919 % 2000),
       json_object('price', n * 31 % 997, 'note', printf('%.*c', n * 13 % 300, 'x'))
FROM numbers;
CREATE INDEX by_city ON orders (city);
UPDATE orders SET details = json_set(details, '$.paid', upper(city)) WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 7 = 0;
SELECT city, sum(json_extract(details, '$.price')), length(group_concat(details))
FROM orders GROUP BY city ORDER BY 2, 1;
