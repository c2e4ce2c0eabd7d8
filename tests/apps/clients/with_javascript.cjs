// Sends each order on standard input, and prints what came back. Each user has cookies of their own.
// With the path of Chromium as its argument it works in a page; without, with Node's fetch and the ws package.
const { createInterface } = require('node:readline')

// It runs in Node and in the page alike, so it uses nothing from outside itself.
async function perform ({ base, method, path, headers, body }) {
  if (method === 'WEBSOCKET') {
    const socket = new WebSocket(base.replace('http', 'ws') + path, 'shop')
    const heard = []
    socket.onopen = () => body.forEach(message => socket.send(message))
    socket.onmessage = event => heard.push(event.data)
    socket.onerror = () => heard.push('error')
    const { code, reason } = await new Promise(resolve => { socket.onclose = resolve })
    return { status: code, headers: { reason, protocol: socket.protocol, extensions: socket.extensions }, body: heard }
  }
  try {
    const response = await fetch(base + path, { method, headers, body })
    const cookies = response.headers.getSetCookie()
    return { status: response.status, headers: Object.fromEntries(response.headers), body: await response.text(), cookies }
  } catch (error) {
    return { status: 0, headers: {}, body: String(error) }
  }
}

function nodeUser () {
  const jar = new Map()
  return async order => {
    const cookie = [...jar].map(pair => pair.join('=')).join('; ')
    const seen = await perform({ ...order, headers: { ...(cookie && { cookie }), ...order.headers } })
    for (const line of seen.cookies ?? []) {
      const [, name, value] = line.match(/^([^=]*)=([^;]*)/)
      if (/ 1970 /.test(line)) jar.delete(name)
      else jar.set(name, value)
    }
    return seen
  }
}

async function browserUser (browser, base) {
  const page = await (await browser.newContext()).newPage()
  await page.goto(`${base}/files/page.html`)
  return async order => {
    if (order.method !== 'VISIT') return page.evaluate(perform, order)
    await page.goto(base + order.path)
    const response = await page.reload()
    return { status: response.status(), headers: response.headers(), body: await page.innerText('body') }
  }
}

async function main (executablePath) {
  globalThis.WebSocket = require('ws')
  const args = ['--no-proxy-server', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']
  const browser = executablePath && await require('playwright-core').chromium.launch({ executablePath, args })
  const users = {}
  for await (const line of createInterface({ input: process.stdin })) {
    const order = JSON.parse(line)
    const user = users[order.base + order.user] ??= browser ? await browserUser(browser, order.base) : nodeUser()
    const { status, headers, body } = await user(order)
    console.log(JSON.stringify({ status, headers, body }))
  }
  await browser?.close()
}

main(process.argv[2])
