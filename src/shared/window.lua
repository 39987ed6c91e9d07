-- The strict sliding window, on the server's clock. `docs/redis.md` describes the stored values.
--
-- KEYS     the overall key, if a limit is overall; then one key for each request, if a limit is per key
-- ARGV[1]  the limits, packed as LIMIT
-- ARGV[2]  the requests, packed as REQUEST. One record stands for a run of equal requests; in a run
--          of ACQUIRE that needs no states, each has a different key.
-- Returns  the time; then a RESULT and a STATE for each limit, for each ACQUIRE that needs them. An
--          ACQUIRE without a RESULT admitted all of its calls and left room for another.
--
-- Times are microseconds. Numbers stay binary, since Lua's text for them keeps only 14 digits.

local LIMIT, LIMIT_SIZE = '<ddBBB', 19 -- window, quota, buckets, class, is per key
local REQUEST, REQUEST_SIZE = '<BBHI4ddd', 32 -- opcode, needs states, run length, class mask, cost, calls, argument
local RESULT = '<Hdddd' -- request index, calls admitted, of those allowed by dry-run limits, calls leased, lease duration
local STATE = '<ddd' -- cost in use, wait until more is free, wait until one more such call fits
local LEDGER, LEDGER_SIZE = '<dddBBH', 28 -- window, last claim, cost in use, class, buckets, length
local BUCKET, BUCKET_SIZE = '<dd', 16 -- timestamp, cost
local MAX_LEASE, MAX_WINDOW, MAX_COST = 1e4, 2e16, 1e15 + 1

-- Opcodes, each with the meaning of its argument.
local REFUND = 0 -- the time of the ACQUIRE
local CHARGE = 1 -- the age of the calls, which count whatever the quota
local REFUND_CHARGE = 2 -- the age of the calls of the CHARGE
local ACQUIRE = 3 -- the number of calls to lease

local pack, read, sub, floor, call = struct.pack, struct.unpack, string.sub, math.floor, redis.call
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local keys, requests = KEYS, ARGV[2]
local values = call('MGET', unpack(keys))
-- The values that this call has written, by key; and the keys and request indexes that the fast path left.
local written, is_deferred = #requests > REQUEST_SIZE and {}, false

-- The fast path, for a rule with one limit: it admits calls that leave room for another, on a key that
-- holds no other ledger. It runs before any function or table is created, which would double its time.
if #ARGV[1] == LIMIT_SIZE then
  local window, quota, buckets, class, is_per_key = read(LIMIT, ARGV[1])
  local cutoff, width, ttl = now - window, floor(window / buckets), string.format('%d', window / 1000 + 100)
  local bucket_start, index = now - now % width, 0
  for offset = 1, #requests, REQUEST_SIZE do
    local opcode, needs_states, run_length, _, cost, calls, leased = read(REQUEST, requests, offset)
    local is_eligible = opcode == ACQUIRE and needs_states == 0 and leased == 0 and cost > 0
    local max_used, total_cost, first_value = quota - (calls + 1) * cost, calls * cost, false
    for _ = 1, run_length do
      index = index + 1
      local key, value, new_value = keys[index], values[index], false
      if is_per_key == 0 then key, value = keys[1], values[1] end
      if written then value = written[key] or value end
      if not is_eligible or max_used < 0 or is_deferred and is_deferred[key] then
        -- The general path must see a key's requests in order.
      elseif not value then
        first_value = first_value or class < 2 and pack('<dddBBHdd', window, now, total_cost, class, buckets, 1, now, total_cost)
        new_value = first_value
      elseif #value >= LEDGER_SIZE + BUCKET_SIZE then
        local old_window, _, used, old_class, _, count, oldest, oldest_cost = read('<dddBBHdd', value)
        local first, last = LEDGER_SIZE + 1, #value - BUCKET_SIZE + 1
        local newest, newest_cost = oldest, oldest_cost
        if count > 1 then newest, newest_cost = read(BUCKET, value, last) end
        if old_window == window and old_class == class and last == first + (count - 1) * BUCKET_SIZE
          and newest > cutoff and newest <= now and newest_cost > 0 and used >= 0 then
          while oldest <= cutoff do
            used, count, first = used - oldest_cost, count - 1, first + BUCKET_SIZE
            oldest, oldest_cost = read(BUCKET, value, first)
          end
          if newest < bucket_start then count, last, newest_cost = count + 1, last + BUCKET_SIZE, 0 end
          if used <= max_used and count == 1 then
            new_value = pack('<dddBBHdd', window, now, used + total_cost, class, buckets, 1, now, newest_cost + total_cost)
          elseif used <= max_used then
            new_value = pack(LEDGER, window, now, used + total_cost, class, buckets, count)
              .. sub(value, first, last - 1) .. pack(BUCKET, now, newest_cost + total_cost)
          end
        end
      end
      if new_value then
        call('SET', key, new_value, 'PX', ttl)
        if written then written[key] = new_value end
      else
        is_deferred = is_deferred or {}
        is_deferred[key], is_deferred[index] = true, true
      end
    end
  end
  if not is_deferred then return pack('<d', now) end
end

-- A ledger counts the calls of one window and class. Class 0 counts every admitted call; the lowest
-- bit marks a dry run, and the others refunds. `timestamp` (false if there is no bucket) and `cost`
-- are of the newest bucket, and `closed` is the encoding of the others.
local function create_ledger(window, class, buckets, quota)
  return {
    window = window, class = class, buckets = buckets, quota = quota, ledger = false,
    claimed = now, used = 0, closed = '', timestamp = false, cost = 0,
    is_charged = true, load_id = 0, scope = false,
  }
end

local function get_log(ledger)
  return ledger.timestamp and ledger.closed .. pack(BUCKET, ledger.timestamp, ledger.cost) or ''
end

-- Takes the live buckets from those in `log` that start at offsets `first` to `last`.
local function set_log(ledger, log, first, last)
  local cutoff, timestamp, cost = now - ledger.window, false, 0
  if first <= last then timestamp, cost = read(BUCKET, log, last) end
  if not (timestamp and timestamp > cutoff) then
    ledger.used, ledger.closed, ledger.timestamp = 0, '', false
    return
  end
  if timestamp > now + MAX_LEASE then
    -- The clock stepped back. All usage stays counted, and expires as if no time had passed.
    local shifted = {}
    for offset = first, last, BUCKET_SIZE do
      local old_timestamp, old_cost = read(BUCKET, log, offset)
      shifted[#shifted + 1] = pack(BUCKET, old_timestamp - timestamp + now, old_cost)
    end
    ledger.scope.is_changed = true
    return set_log(ledger, table.concat(shifted), 1, last - first + 1)
  end
  while first < last do
    local oldest_timestamp, oldest_cost = read(BUCKET, log, first)
    if oldest_timestamp > cutoff then break end
    ledger.used, first = ledger.used - oldest_cost, first + BUCKET_SIZE
  end
  ledger.closed, ledger.timestamp, ledger.cost = first < last and sub(log, first, last - 1) or '', timestamp, cost
end

-- A scope is a list of one key's ledgers, in stored order. Its `own` ledgers are reused for each key.
-- A value is read up to its first malformed ledger, and the rest is overwritten.
local function load_scope(scope, value, load_id)
  local own, size, own_count, offset, length = scope.own, 0, 0, 1, value and #value or 0
  scope.is_changed = false
  while offset + LEDGER_SIZE - 1 <= length do
    local window, claimed, used, class, buckets, count, first = read(LEDGER, value, offset)
    local next_offset = first + count * BUCKET_SIZE
    if not (next_offset - 1 <= length and window >= 1e3 and window < MAX_WINDOW and used >= 0 and class < 32 and buckets > 0) then
      break
    end
    local ledger, is_charged = false, class == 0
    for index = 1, #own do
      local candidate = own[index]
      if candidate.class == class then
        is_charged = true
        if candidate.window == window and candidate.load_id ~= load_id then ledger = candidate end
      end
    end
    if ledger then
      ledger.load_id, own_count = load_id, own_count + 1
    else
      -- Another rule's ledger is charged too, so that each rule sees the calls that the others
      -- admit. While rules overlap, even a rejection must renew the claims of this one.
      ledger = create_ledger(window, class, buckets, false)
      ledger.scope, ledger.claimed, ledger.is_charged = scope, math.min(claimed, now), is_charged
      scope.is_changed = true
    end
    ledger.used, size, offset = used, size + 1, next_offset
    scope[size] = ledger
    set_log(ledger, value, first, offset - BUCKET_SIZE)
  end
  if offset <= length then scope.is_changed = true end

  -- A limit that is new to a key inherits from the ledger in use, of the nearest window length, that
  -- only another rule has. An empty first bucket is a sentinel: it absorbs the refunds of charges that
  -- the ledger never had.
  for index = 1, own_count < #own and #own or 0 do
    local ledger = own[index]
    if ledger.load_id ~= load_id then
      local source, least_distance = false, math.huge
      for other_index = 1, size do
        local other = scope[other_index]
        local distance = other.timestamp and math.abs(math.log(other.window / ledger.window)) or math.huge
        if not other.quota and distance <= least_distance then source, least_distance = other, distance end
      end
      if source then
        local log = pack(BUCKET, now - source.window, 0) .. get_log(source)
        ledger.used = source.used
        set_log(ledger, log, 1, #log - BUCKET_SIZE + 1)
      else
        ledger.used, ledger.closed, ledger.cost = 0, '', 0
        ledger.timestamp = (value or ledger.class > 1) and now - 1
      end
      size = size + 1
      scope[size] = ledger
    end
  end
  scope.size = size
end

local ttl_window, ttl

local function save_scope(scope, key)
  local value, longest = '', 0
  for index = 1, scope.size do
    local ledger = scope[index]
    local window, timestamp, closed = ledger.window, ledger.timestamp, ledger.closed
    if ledger.claimed + MAX_LEASE + window > now then
      if timestamp and closed == '' then
        value = value .. pack('<dddBBHdd', window, ledger.claimed, ledger.used, ledger.class, ledger.buckets, 1, timestamp, ledger.cost)
      else
        local count = timestamp and #closed / BUCKET_SIZE + 1 or 0
        value = value .. pack(LEDGER, window, ledger.claimed, ledger.used, ledger.class, ledger.buckets, count)
          .. closed .. (timestamp and pack(BUCKET, timestamp, ledger.cost) or '')
      end
      if window > longest then longest = window end
    end
  end
  -- The margin is there because expiry counts from the script's start, in whole milliseconds.
  if longest ~= ttl_window then ttl_window, ttl = longest, string.format('%d', longest / 1000 + 100) end
  call('SET', key, value, 'PX', ttl)
  return value
end

-- Charges or refunds `cost` at `timestamp`, in each ledger of the class mask.
local function update_scope(scope, opcode, classes, enforced_cost, dry_run_cost, timestamp)
  for index = 1, scope.size do
    local ledger = scope[index]
    local cost = ledger.class % 2 == 1 and dry_run_cost or enforced_cost
    local is_selected = opcode == ACQUIRE
      or floor(classes / 2 ^ ledger.class) % 2 == 1 and (opcode == REFUND or timestamp + ledger.window > now)
    if cost > 0 and ledger.is_charged and is_selected then
      local newest, width = ledger.timestamp, ledger.window / ledger.buckets
      width = width - width % 1
      local bucket_start = timestamp - timestamp % width
      scope.is_changed = true
      if opcode == ACQUIRE or opcode == CHARGE and not (newest and newest > timestamp) then
        local is_sentinel = newest and ledger.cost == 0 and ledger.closed == '' and newest < now
        if newest and (newest >= timestamp or newest >= bucket_start and not is_sentinel) then
          ledger.timestamp, ledger.cost = newest > timestamp and newest or timestamp, ledger.cost + cost
        else
          ledger.closed, ledger.timestamp, ledger.cost = get_log(ledger), timestamp, cost
        end
        ledger.used = ledger.used + cost
      else
        -- The bucket to change is the first with a timestamp from `low` and below `high`.
        local log, low, high = get_log(ledger), timestamp, bucket_start + width
        if opcode == CHARGE then
          low = bucket_start
        elseif opcode == REFUND_CHARGE then
          -- The two ages were measured before different network delays.
          local tolerance = math.min(width, 1e6)
          low, high = timestamp - tolerance, timestamp + width + tolerance
        end
        for offset = 1, #log, BUCKET_SIZE do
          local old_timestamp, old_cost = read(BUCKET, log, offset)
          local rest, change = offset + BUCKET_SIZE, cost
          -- A sentinel whose timestamp advanced would absorb the refunds of the bucket after it.
          local is_skipped = opcode == CHARGE and old_timestamp < timestamp and read(BUCKET, log, rest) < high
          if old_timestamp >= low and not is_skipped then
            if opcode ~= CHARGE then
              change = old_timestamp < high and -math.min(cost, old_cost) or 0
            elseif old_timestamp >= high then
              old_timestamp, old_cost, rest = timestamp, 0, offset
            elseif old_timestamp < timestamp then
              old_timestamp = timestamp
            end
            log = sub(log, 1, offset - 1) .. pack(BUCKET, old_timestamp, old_cost + change) .. sub(log, rest)
            ledger.used, cost = ledger.used + change, cost + change
            set_log(ledger, log, 1, #log - BUCKET_SIZE + 1)
            -- The tolerance can select an earlier bucket first, which may hold less than `cost`.
            if opcode ~= REFUND_CHARGE or cost == 0 or old_timestamp >= high then break end
          end
        end
      end
    end
  end
end

local function get_wait(ledger, cost_to_free)
  if cost_to_free <= 0 or not ledger.timestamp then return 0 end
  for offset = 1, #ledger.closed, BUCKET_SIZE do
    local timestamp, cost = read(BUCKET, ledger.closed, offset)
    cost_to_free = cost_to_free - cost
    if cost_to_free <= 0 then return timestamp + ledger.window - now end
  end
  return cost_to_free <= ledger.cost and ledger.timestamp + ledger.window - now or 0
end

-- Limits of one scope, window and class share the ledger of the first.
local limits, overall, per_key = {}, false, false
for offset = 1, #ARGV[1], LIMIT_SIZE do
  local window, quota, buckets, class, is_per_key = read(LIMIT, ARGV[1], offset)
  local limit = create_ledger(window, class, buckets, quota)
  local scope = is_per_key == 1 and per_key or is_per_key == 0 and overall or { false, own = {}, size = 0, is_changed = false }
  if is_per_key == 1 then per_key = scope else overall = scope end
  local own = scope.own
  limits[#limits + 1], limit.scope, limit.ledger = limit, scope, limit
  for index = 1, #own do
    if own[index].window == window and own[index].class == class then limit.ledger, own[index].buckets = own[index], buckets end
  end
  if limit.ledger == limit then own[#own + 1] = limit end
end

local reply, key_offset = { pack('<d', now) }, overall and 1 or 0
written = written or {}
if overall then load_scope(overall, written[keys[1]] or values[1], 1) end

local function run_request(request_index, opcode, needs_states, classes, cost, calls, argument)
  local key = keys[request_index + key_offset]
  if per_key then load_scope(per_key, written[key] or values[request_index + key_offset], request_index) end

  local admitted, allowed, leased, is_exhausted = calls, calls, opcode == ACQUIRE and argument or 0, false
  for index = 1, cost > 0 and (opcode == ACQUIRE or opcode == CHARGE) and #limits or 0 do
    local limit = limits[index]
    local free = limit.quota - limit.ledger.used
    if free < (calls + 1) * cost then
      local fit = math.max(floor(free / cost), 0)
      if limit.class % 2 == 1 then
        allowed = math.min(allowed, fit)
      elseif opcode == ACQUIRE then
        admitted, is_exhausted = math.min(admitted, fit), true
      end
    end
    if leased > 0 then leased = math.min(leased, math.max(floor(((free - limit.quota / 2) / cost - calls) / 100), 0)) end
  end
  if allowed > admitted then allowed = admitted end

  local timestamp = opcode == ACQUIRE and now or opcode == REFUND and argument or now - argument
  if leased > 0 then
    -- A lease ends within the current bucket, so its timestamp holds no quota longer than a call's.
    timestamp = now + MAX_LEASE
    for _, scope in pairs({ overall or nil, per_key or nil }) do
      for index = 1, scope.size do
        local width = floor(scope[index].window / scope[index].buckets)
        timestamp = math.min(timestamp, now - now % width + width - 1)
      end
    end
  end
  local total_cost = (admitted + leased) * cost
  if total_cost > MAX_COST then total_cost = MAX_COST end
  if overall then update_scope(overall, opcode, classes, total_cost, allowed * cost, timestamp) end
  if per_key then
    update_scope(per_key, opcode, classes, total_cost, allowed * cost, timestamp)
    if per_key.is_changed then written[key] = save_scope(per_key, key) end
  end

  if needs_states == 1 or opcode == ACQUIRE and (is_exhausted or allowed < calls or leased > 0) then
    reply[#reply + 1] = pack(RESULT, request_index - 1, admitted, allowed, leased, timestamp - now)
    for index = 1, #limits do
      local ledger = limits[index].ledger
      local excess = ledger.used - limits[index].quota
      reply[#reply + 1] = pack(STATE, ledger.used, get_wait(ledger, math.max(excess, 0) + 1), get_wait(ledger, excess + cost))
    end
  end
end

local index = 0
for offset = 1, #requests, REQUEST_SIZE do
  local opcode, needs_states, run_length, classes, cost, calls, argument = read(REQUEST, requests, offset)
  for _ = 1, run_length do
    index = index + 1
    if not is_deferred or is_deferred[index] then run_request(index, opcode, needs_states, classes, cost, calls, argument) end
  end
end

if overall and overall.is_changed then save_scope(overall, keys[1]) end
return reply[2] and table.concat(reply) or reply[1]
