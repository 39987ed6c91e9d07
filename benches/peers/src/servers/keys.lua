-- Gives each of wrk's requests a random key and client address. The argument says how many there are.

local keys, head

function init(arguments)
  keys = tonumber(arguments[1])
  head = wrk.format():sub(1, -3)
end

function request()
  local key = math.random(keys)
  local address = string.format("10.%d.%d.%d", key / 65536, key / 256 % 256, key % 256)
  return string.format("%sx-api-key: customer_key_%07d\r\nx-forwarded-for: %s\r\n\r\n", head, key, address)
end
