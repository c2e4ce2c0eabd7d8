"""The Lua scripts. They are sent whole with EVAL, so no restart, failover or Cluster shard can lack one.

A full Redis refuses a script's write only if it is the script's first. Those that must work then begin with
a PEXPIRE or HDEL, which are always allowed; what they add is bounded.
"""

from proxy.fleet.turnover import TURNOVER

LEASE_MS = 2000
MOST_TRIES = 3
"""How many pods may fetch one key at once, because each was slow for those that waited."""

# A record's id is EPOCH-SEQUENCE, so the log's one key holds all that is needed to see a gap or a new log.
_LOG = """
local log, size, lifetime = KEYS[1], ARGV[1], ARGV[2]
redis.call('PEXPIRE', log, lifetime)
local epoch, sequence = 0, 0
local last = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
if last then
  local e, s = string.match(last[1], '(%d+)-(%d+)')
  epoch, sequence = tonumber(e), tonumber(s)
end
local function id(number) return string.format('%d-%d', epoch, number) end
local function append(record)
  sequence = sequence + 1
  redis.call('XADD', log, 'MAXLEN', '~', size, id(sequence), 'change', record)
end
local known_epoch, known_sequence = tonumber(ARGV[3]), tonumber(ARGV[4])
"""

# ARGV from 5: records. Gives the number of the last, or nothing if this is another log than the caller's.
APPEND = (
    _LOG
    + """
if epoch ~= known_epoch then return end
size = size + #ARGV -- or a large batch would cut off its own caller's place
for i = 5, #ARGV do append(ARGV[i]) end
return sequence
"""
)

# INFO costs more than the rest of a heartbeat, so the fleet asks it four times a second, and as a pod joins.
#
# Another server may have an old copy of the log: a replica that was promoted, or a restart from a snapshot. A
# Cluster node that was running at the last look, and did not replicate the former one, got it with its slot.
_SERVER = f"""
local function info(section)
  local text = redis.pcall('INFO', section)
  return function(name)
    return type(text) == 'string' and string.match(text, name .. ':([%w-]+)') or ''
  end
end
local function look(now, kept_server, kept_lineage, since)
  local server, replication, memory = info('server'), info('replication'), info('memory')
  local run_id, lineage = server('run_id'), replication('master_replid')
  local moved = server('_mode') == 'cluster' and since < 30000
    and (tonumber(server('uptime_in_seconds')) or 0) * 1000 > since + 1000
    and (kept_lineage or '') ~= '' and kept_lineage ~= lineage
    and kept_lineage ~= replication('master_replid2')
  local most, allowance = tonumber(memory('\\nmaxmemory')) or 0, 0
  if most > 0 and memory('maxmemory_policy') ~= 'noeviction' then
    local room = math.max(most - (tonumber(memory('used_memory_overhead')) or 0), most / 10)
    allowance = math.ceil(room / {TURNOVER})
  end
  redis.call('HSET', KEYS[2], 'looked', now, 'lineage', lineage, 'allowance', allowance)
  if run_id ~= '' then redis.call('HSET', KEYS[2], 'server', run_id) end
  return run_id == '' or run_id == kept_server or moved, allowance
end
"""

# Starts a new epoch if the log is missing, rewound or an old copy; reports the pod alive; notices vanished
# pods; and keeps the kill switch.
HEARTBEAT = (
    _LOG
    + _SERVER
    + """
local meta, alive, missing = KEYS[2], KEYS[3], KEYS[4]
local known_record, opening, lost, pod, switched_at, switch = unpack(ARGV, 5, 10)
local silent_after, lost_after, forget_after = tonumber(ARGV[11]), tonumber(ARGV[12]), tonumber(ARGV[13])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local kept = redis.call('HMGET', meta, 'switched_at', 'switch', 'server', 'lineage', 'looked', 'allowance')
local since = math.abs(now - (kept[5] or 0))
local intact, allowance, prolong = true, tonumber(kept[6]), pod == '' or since >= 250
if prolong then intact, allowance = look(now, kept[3], kept[4], since) end
intact = intact and last and epoch >= known_epoch
if intact and epoch == known_epoch then
  local place = id(known_sequence)
  local record = sequence == known_sequence and last or redis.call('XRANGE', log, place, place)[1]
  intact = sequence >= known_sequence and (not record or record[2][2] == known_record)
end
if not intact then
  epoch, sequence, prolong = math.max(now, epoch + 1, known_epoch + 1), 0, true
  redis.call('DEL', log)
  append(opening)
end
if pod ~= '' and redis.call('ZADD', alive, now, pod) == 1 then
  redis.call('ZREM', missing, pod)
  prolong = true
end
local function count_silent()
  return redis.call('ZCOUNT', alive, 0, now - silent_after) + redis.call('ZCARD', missing)
end
local silent = count_silent()
if silent > 0 and lost ~= '' then
  local vanished = redis.call('ZRANGEBYSCORE', alive, 0, now - lost_after)
  for _, other in ipairs(vanished) do
    redis.call('ZREM', alive, other)
    redis.call('ZADD', missing, now, other)
  end
  -- A missing pod may have gone on taking writes, so giving up on it counts as a loss too.
  local forgotten = redis.call('ZREMRANGEBYSCORE', missing, 0, now - forget_after)
  if #vanished + forgotten > 0 then
    append(lost)
    silent, prolong = count_silent(), true
  end
end
if tonumber(switched_at) > tonumber(kept[1] or 0) then
  redis.call('HSET', meta, 'switched_at', switched_at, 'switch', switch)
end
if prolong then
  for i = 1, 4 do redis.call('PEXPIRE', KEYS[i], lifetime) end
end
return {epoch, sequence, now - epoch, silent, redis.call('ZCARD', alive), kept[2] or '', allowance}
"""
)


def _for_each(keys: str, arguments: str, body: str) -> str:
    """Runs the body for several calls of equal shape, each with its own reply.

    ARGV begins with their number, and with the `room` in bytes for the entries in their replies.
    """
    return f"""
local calls, room, replies, full = tonumber(ARGV[1]), tonumber(ARGV[2]), {{}}, false
local function pod(token) return string.match(token, '^[^:]*') end
local function run(keys, {arguments})
local {keys} = unpack(keys){body}end
local k, a = #KEYS / calls, (#ARGV - 2) / calls
for i = 1, calls do
  replies[i] = run({{unpack(KEYS, (i - 1) * k + 1, i * k)}}, unpack(ARGV, (i - 1) * a + 3, i * a + 2)) or 0
end
return replies
"""


# Gives the entry if it is not the one that the caller saw, or its negated size if there is no room for it.
# Else 1 if the lease is taken, {owner, tries} if another pod has it, or {failure} if two pods have failed.
#
# A lease is taken over if its fetch began before an invalidation, if it is overdue, if its pod was the last
# to fail at it, or if the caller's own pod could not release it. A first look has only the first 3 arguments.
ACQUIRE = _for_each(
    "lease, name",
    "owner, epoch, sequence, reserved, seen, valid_from, waited, overdue",
    f"""
seen = seen or ''
local size, most = redis.pcall('STRLEN', name), room + (reserved or 0)
if size ~= 0 then
  if seen == '' and type(size) == 'number' and size > most then return -size end
  local entry = redis.pcall('GET', name)
  if type(entry) == 'string' and string.sub(entry, 1, 12) ~= seen then
    if #entry > most then return -#entry end
    room = math.min(room, most - #entry)
    return entry
  end
end
if owner == '' then return {{}} end
local held = redis.call('HMGET', lease, 'epoch', 'sequence', 'owner', 'tries', 'failed_on', 'failure')
local holder, tries = held[3], tonumber(held[4] or 1)
if held[6] and waited == '1' and not holder then return {{held[6]}} end
redis.call('HDEL', lease, 'failure')
if holder and held[1] == epoch and tonumber(held[2]) >= tonumber(valid_from or 0)
  and pod(holder) ~= pod(owner) and pod(holder) ~= held[5] then
  if holder ~= overdue or tries >= {MOST_TRIES} then
    redis.call('HSET', lease, 'awaited', 1)
    return {{holder, tries}}
  end
  redis.call('HSET', lease, 'tries', tries + 1)
end
redis.call('HSET', lease, 'owner', owner, 'epoch', epoch, 'sequence', sequence)
redis.call('PEXPIRE', lease, {LEASE_MS})
return 1
""",
)

RENEW = _for_each(
    "lease",
    "owner",
    f"""
if redis.call('HGET', lease, 'owner') == owner then redis.call('PEXPIRE', lease, {LEASE_MS}) end
""",
)

# The keys after the lease are entries, and the further arguments their values and lifetimes. Gives what the
# pods that wait are told, if there are any. One pod's failure may be its own app's, so they look `again`,
# and the lease remembers the pod. A full Redis accepts writes after a DEL, so `full` remembers its refusal.
RELEASE = _for_each(
    "lease",
    "owner, failure, only_if_awaited, ...",
    f"""
local held = redis.call('HMGET', lease, 'owner', 'awaited', 'tries', 'failed_on')
local holder, awaited, tries, failed_on = unpack(held)
local values, mine = {{...}}, holder == owner
for i = 2, (awaited or only_if_awaited == '0') and #keys or 0 do
  full = full or redis.pcall('SET', keys[i], values[2 * i - 3], 'PX', values[2 * i - 2]).err
end
if not (mine or tries and owner ~= '') then return end
if failure == '' or not (awaited or failed_on or tries) then
  if mine then redis.call('DEL', lease) end
  return awaited and (full and #keys > 1 and 'full' or 'end')
end
local confirmed = failed_on and failed_on ~= pod(owner)
redis.call('PEXPIRE', lease, {LEASE_MS})
if mine then redis.call('HDEL', lease, 'owner', 'epoch', 'sequence', 'awaited') end
if mine or not failed_on then redis.call('HSET', lease, 'failed_on', pod(owner)) end
if confirmed then redis.call('HSET', lease, 'failure', failure) end
return awaited and (confirmed and 'end' or 'again')
""",
)

# A full Redis is an answer here, not a failure of the link.
STORE = "return redis.pcall('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]).err and 0 or 1"
