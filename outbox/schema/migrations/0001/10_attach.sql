-- Attached tables -----------------------------------------------------------------------------

-- A JSON string as Kafka Connect writes it. Unlike to_json, it escapes in upper case, and also
-- each character past U+FFFF. In a key, those bytes decide the partition.
CREATE FUNCTION @schema@.connect_json(value text) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    unlike CONSTANT text := E'\\x0b\\x0e-\\x1f\\U00010000-\\U0010ffff';
BEGIN
    IF value COLLATE "C" !~ ('[' || unlike || ']') THEN
        RETURN to_json(value);
    END IF;
    RETURN (
        SELECT '"' || string_agg(coalesce(left(right(to_json(part[2])::text, -1), -1), (
            SELECT string_agg(E'\\u' || lpad(upper(to_hex(unit)), 4, '0'), '')
            FROM unnest(CASE WHEN code < 32 THEN ARRAY[code] ELSE ARRAY[55232 + (code >> 10), 56320 + (code & 1023)] END) unit
        )), '' ORDER BY position) || '"'
        FROM regexp_matches(value COLLATE "C", '([' || unlike || '])|([^' || unlike || ']+)', 'g') WITH ORDINALITY parts (part, position),
            ascii(part[1]) code);
END
$$;
