-- Which edits led to the best stage?
WITH RECURSIVE lineage AS (
    SELECT * FROM (
        SELECT * FROM stages WHERE NOT withdrawn
        ORDER BY score * (SELECT iif(direction = 'minimize', 1, -1) FROM run_info), stage LIMIT 1)
    UNION ALL
    SELECT s.* FROM stages AS s JOIN lineage AS l ON s.stage = l.parent)
SELECT l.stage, f.path, f.change, f.seq
FROM lineage AS l JOIN file_changes AS f ON f.worker = l.worker AND f.seq BETWEEN l.since_seq AND l.seq
ORDER BY f.seq, f.path;

-- Why was each result rejected?
SELECT e.summary, e.score, g.reason, e.seq
FROM gate_decisions AS g JOIN evaluations AS e ON e.seq = g.evaluation_seq
WHERE NOT g.accepted ORDER BY e.seq;

-- What did each stage cost, and gain?
SELECT stage, cost, seconds, gain, summary FROM stages ORDER BY stage;

-- Where did the tokens go?
SELECT role, purpose, count(*) AS calls, sum(input_tokens) AS input, sum(cached_tokens) AS cached,
    sum(output_tokens) AS output
FROM model_calls GROUP BY role, model, purpose;

-- Did two leases ever share a core or a GPU?
WITH held AS (
    SELECT seq, released_seq, node, value AS device FROM leases, json_each(cpus)
    UNION ALL
    SELECT seq, released_seq, node, value FROM leases, json_each(gpus))
SELECT a.seq AS first, b.seq AS second, a.device
FROM held AS a JOIN held AS b USING (node, device)
WHERE b.seq > a.seq AND (a.released_seq IS NULL OR b.seq < a.released_seq);

-- Who touched this file?
SELECT f.change, f.worker, iif(f.cause = 'work', (
    SELECT payload ->> '$.role' FROM events
    WHERE type = 'turn_requested' AND worker = f.worker AND seq < f.seq ORDER BY seq DESC LIMIT 1
), f.cause) AS who, f.seq
FROM file_changes AS f WHERE f.path = 'search.py' ORDER BY f.seq;

-- Do search and holdout scores agree?
SELECT s.stage, e.score, e.holdout, round((e.holdout - e.score) / e.std_error, 1) AS gap_in_errors
FROM stages AS s JOIN evaluations AS e ON e.seq = s.evaluation_seq ORDER BY s.stage;

-- Which stages gained no more than noise?
SELECT stage, reason FROM gate_decisions WHERE accepted AND within_noise;

-- What did people change?
SELECT i.kind, i.detail, e.ts FROM interventions AS i JOIN events AS e USING (seq) ORDER BY seq;

-- Was the sandbox on, and the task the same throughout?
SELECT type, sandbox, network, fingerprint = first_value(fingerprint) OVER (ORDER BY seq) AS same_task
FROM run_info ORDER BY seq;

-- Why did the research change direction?
SELECT branch, cause, stage AS from_stage, action, chosen_by, bottleneck FROM anchors ORDER BY seq;

-- Which commands failed, and at what cost in time?
SELECT command, outcome, exit_code, seconds FROM commands
WHERE exit_code IS NOT 0 ORDER BY seconds DESC;
