// Starts the package's server, which by itself listens on every interface, on a free loopback port.
import net from 'node:net'
import { pathToFileURL } from 'node:url'

const listen = net.Server.prototype.listen
net.Server.prototype.listen = function () {
  return listen.call(this, 0, '127.0.0.1')
}
await import(pathToFileURL(`${process.argv[2]}/server/server.mjs`))
