-- Adds oddsmith's verdict to Rspamd's score. Append this to /etc/rspamd/rspamd.local.lua.
local logger = require "rspamd_logger"
local tcp = require "rspamd_tcp"

local host, port = "127.0.0.1", 7830

local function ask(task)
  local function answered(failure, data)
    local points = not failure and tostring(data):match("\r\nSpam: %a+ ; (%S+) /")
    if not points then
      logger.warnx(task, "oddsmith gave no verdict: %s", failure or data)
    elseif not tostring(data):find("ODDSMITH_UNSCORED", 1, true) then
      -- The weight grows with the log-odds, and is full at 5 from the threshold.
      local margin = tonumber(points) - 5
      local symbol = margin >= 0 and "ODDSMITH_SPAM" or "ODDSMITH_HAM"
      task:insert_result(symbol, math.min(math.abs(margin) / 5, 1), points)
    end
  end

  local content = task:get_content()
  local user = (task:get_principal_recipient() or ""):gsub("%c", "")
  local request = string.format("SYMBOLS SPAMC/1.5\r\nUser: %s\r\nContent-length: %d\r\n\r\n", user, #content)
  tcp.request({ task = task, host = host, port = port, timeout = 5, data = { request, content }, callback = answered })
end

local parent = rspamd_config:register_symbol({ name = "ODDSMITH", type = "callback", callback = ask })
for name, score in pairs({ ODDSMITH_SPAM = 6, ODDSMITH_HAM = -3 }) do
  rspamd_config:register_symbol({ name = name, type = "virtual", parent = parent, score = score, group = "oddsmith" })
end
