// @ts-check
// Reads a policy and requests as JSON on standard input, and writes a verdict for each. `make test-iam` runs it.
import { readFileSync } from 'node:fs'
import { runSimulation, runUnsafeSimulation } from '@cloud-copilot/iam-simulate'

/** @typedef {{Action: string, Resource: string, Keys: Record<string, string[]> | null, AllKeys: boolean}} Request */

const account = '123456789012'
const multiValued = /^(aws:TagKeys|kms:ResourceAliases|route53:ChangeResourceRecordSets.*)$/

/**
 * @param {unknown} policy
 * @param {Request} request
 * @returns {Promise<string>}
 */
async function judge(policy, request) {
  const keys = Object.entries(request.Keys ?? {}).filter(([, values]) => values?.length)
  const simulation = {
    identityPolicies: [{ name: 'node', policy }],
    serviceControlPolicies: [],
    resourceControlPolicies: [],
    // What a key's default policy says: the account's IAM policies decide.
    resourcePolicy: request.Action.startsWith('kms:')
      ? { Version: '2012-10-17', Statement: [{ Effect: 'Allow', Principal: { AWS: `arn:aws:iam::${account}:root` }, Action: 'kms:*', Resource: '*' }] }
      : undefined,
    request: {
      principal: `arn:aws:sts::${account}:assumed-role/node/i-00000000000000001`,
      action: request.Action,
      resource: { accountId: account, resource: request.Resource },
      contextVariables: Object.fromEntries(keys.map(([key, values]) => [key, multiValued.test(key) ? values : values[0]])),
    },
  }
  // The checked simulation drops each key that AWS's reference does not list for the action.
  if (request.AllKeys) return runUnsafeSimulation(simulation, {})
  const result = await runSimulation(simulation, {})
  return result.resultType === 'error' ? JSON.stringify(result.errors) : result.overallResult
}

/** @type {{Policy: unknown, Requests: Request[]}} */
const input = JSON.parse(readFileSync(0, 'utf8'))
console.log(JSON.stringify(await Promise.all(input.Requests.map((request) => judge(input.Policy, request)))))
