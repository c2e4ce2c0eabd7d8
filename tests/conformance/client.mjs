// Runs the package's tests against a URL, and prints each one's kind and result as JSON.
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'

const [home, base] = process.argv.slice(2)
const load = file => import(pathToFileURL(`${home}/${file}`))
const { runTests, getResults } = await load('client/runner.mjs')
const suites = [...(await load('tests/index.mjs')).default, (await load('tests/surrogate-control.mjs')).default]

await runTests(suites, createRequire(`${home}/`)('node-fetch'), false, base)
const results = getResults()
const ran = suites.flatMap(suite => suite.tests).filter(test => test.id in results)
console.log(JSON.stringify(ran.map(test => ({
  id: test.id,
  kind: test.kind ?? 'required',
  name: test.name,
  depends_on: test.depends_on ?? [],
  error: results[test.id] === true ? '' : results[test.id].join(': ')
}))))
