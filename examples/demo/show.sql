-- Customers, with the fields that no column reads kept in extra
SELECT name, email, city, extra FROM customers ORDER BY id;

-- Orders, with their items added up
SELECT o.number, c.name, o.status, o.placed, count(i.line) AS lines, sum(i.qty * i.cents) AS cents
FROM orders o JOIN customers c ON c.id = o.customer_id LEFT JOIN items i ON i.order_number = o.number
GROUP BY o.number, c.name ORDER BY o.number;

-- Items from MongoDB, joined to products from PostgreSQL
SELECT c.name AS category, p.name AS product, p.availability, sum(i.qty) AS sold
FROM items i JOIN products p USING (sku) JOIN categories c ON c.id = p.category_id
GROUP BY c.name, p.sku ORDER BY sold DESC, p.sku;

-- The foreign keys
SELECT conrelid::regclass::text AS "table", pg_get_constraintdef(oid) AS definition
FROM pg_constraint WHERE contype = 'f' AND connamespace = 'public'::regnamespace ORDER BY 1;
